"""Caffe's nets: generating, rewriting, trying and loading them, and their weights."""
