"""One module per stage, named like it, and the roles and objectives that they use."""
