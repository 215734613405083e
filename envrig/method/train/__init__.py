"""GRPO on wrapped against original tasks."""
