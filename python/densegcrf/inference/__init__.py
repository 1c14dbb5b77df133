"""From any segmenter's scores to labels and files. Nothing here imports a framework."""
