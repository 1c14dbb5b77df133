"""Gets a Caffe, builds the plugin against it, and runs programs there."""
