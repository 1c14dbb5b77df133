"""The run folder, the data layer, and the driver of the two phases."""
