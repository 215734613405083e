"""Environments, layers and single episodes. Nothing here knows about the pipeline."""
