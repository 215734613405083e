"""Find the flaws in logs."""
