"""Caffe as an engine: its data layer, its solver, and the files of a run that it reads."""
