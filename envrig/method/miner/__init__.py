"""The miners, which turn episodes into skills."""
