"""The first thing that each process of ours does. It imports nothing heavy, so that it comes before all that is."""

import atexit
import gc
import pickle
from typing import Any

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def tune_gc() -> None:
    """At Python's default, the collector takes a third of the time of large imports, and more at exit."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def call_pickled(function: bytes, *arguments: Any) -> None:
    """For a new process, where unpickling is what imports the function's modules."""
    tune_gc()
    pickle.loads(function)(*arguments)
