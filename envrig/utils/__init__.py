"""Errors, digests, masking and file handling, which every package uses."""
