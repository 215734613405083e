"""A kept run and an evaluation, as Python objects."""

import shutil
import tempfile
import weakref
from functools import cached_property
from os import PathLike
from pathlib import Path

import polars as pl

from envrig.experiment.runs import fetch_store
from envrig.results.scores import Scores, scores_grid
from envrig.results.store.query import query_frame
from envrig.results.tables import as_text
from envrig.utils.errors import EnvrigError
from envrig.utils.outputs import write_output
from envrig.utils.texts import printable

AnyPath = str | PathLike[str]


def scratch_folder(owner: object) -> Path:
    """It lasts as long as its owner."""
    scratch = Path(tempfile.mkdtemp(prefix="envrig-run-"))
    weakref.finalize(owner, shutil.rmtree, scratch, ignore_errors=True)
    return scratch


def _table(name: str) -> "cached_property[pl.DataFrame]":
    return cached_property(lambda self: self.sql(f"FROM {name}"))


class Run:
    """A kept run. Its tables are Polars frames, and stay as they are whatever runs later."""

    results = _table("results")
    """Rates and paired differences, with their intervals."""
    episodes = _table("episodes")
    """Every episode."""
    clusters = _table("clusters")
    """The kinds of failure."""
    wrappers = _table("wrappers")
    """Every wrapper that was proposed, with its ruling."""
    skills = _table("skills")
    """Each arm's bank."""

    def __init__(self, folder: Path, name: str) -> None:
        self.name = name
        self._folder = folder

    def __repr__(self) -> str:
        return f"Run({self.name!r})"

    def sql(self, query: str) -> pl.DataFrame:
        """Query this run's store."""
        return query_frame(self._store, query)

    @cached_property
    def _store(self) -> Path:
        return fetch_store(self.name, scratch_folder(self), self._folder)


class Evaluation:
    """One agent's episodes on the scored tasks. Print it for its success, pass^k and cost."""

    results = _table("results")
    """Rates by split, with their intervals."""
    episodes = _table("episodes")
    """Every episode."""

    def __init__(self, name: str, store: Path) -> None:
        self.name = name
        self._store = store

    def __repr__(self) -> str:
        return printable(as_text(*scores_grid([Scores.read(self._store, self.name)])))

    @property
    def success(self) -> float:
        """The share of rollouts that won, averaged over tasks. Errors do not count."""
        return Scores.read(self._store, self.name).pass_k[1]

    def sql(self, query: str) -> pl.DataFrame:
        """Query its store, which has the tables of a run's."""
        return query_frame(self._store, query)

    def save(self, path: AnyPath, overwrite: bool = False) -> None:
        """Write its store, for a later `compare`, `envrig sql --store` or `envrig report --store`."""
        if Path(path).exists() and not overwrite:
            raise EnvrigError(f"{path} exists, and may be a baseline. Name another file, or pass overwrite=True.")
        write_output(Path(path), self._store.read_bytes())
