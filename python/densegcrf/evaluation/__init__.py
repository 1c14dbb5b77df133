"""Measures any segmenter, or any folder of predictions. Nothing here imports a framework."""
