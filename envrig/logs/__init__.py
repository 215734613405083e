"""Other tools' logs: import, diagnosis and export."""
