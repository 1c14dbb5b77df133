"""The run folder, and the two phases that fill it. Nothing here imports a framework."""
