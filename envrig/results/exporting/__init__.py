"""Skills, wrappers and predictions out of the store."""
