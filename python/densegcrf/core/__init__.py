"""The native library's Python face."""
