"""The built-in transcript formats."""
