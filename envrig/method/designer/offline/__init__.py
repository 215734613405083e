"""The designer that needs no model."""
