"""SWE-bench: fix a real issue of a real repository."""

from .environment import SweBench

__all__ = ["SweBench"]
