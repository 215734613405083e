"""ALFWorld's household text games, and generated ones of the same six types."""

from .environment import AlfWorld

__all__ = ["AlfWorld"]
