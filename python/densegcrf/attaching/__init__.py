"""What `attach` does to a net of the user's own: read it, measure it, extend it and try it."""
