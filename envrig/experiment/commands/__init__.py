"""The work of the commands beside `run`, which return what the CLI prints."""
