"""Cuts objects out of photos, given a box or strokes. It needs no Caffe."""
