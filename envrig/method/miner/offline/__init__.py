"""The miner that needs no model."""
