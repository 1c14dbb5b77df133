"""Images, labels, lists and augmentation. Nothing here needs Caffe."""
