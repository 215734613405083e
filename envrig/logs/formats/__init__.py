"""One module per log format, and what they share. base.py says what a format provides."""
