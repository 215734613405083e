"""Worker processes, and the journal that keeps what they produce."""
