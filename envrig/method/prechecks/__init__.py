"""What can be held against a wrapper before any rollout."""
