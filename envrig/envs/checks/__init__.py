"""The checks of a bridge."""
