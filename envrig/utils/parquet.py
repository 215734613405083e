"""Rows of a dataclass as a sorted Parquet file. A field that is no scalar becomes a column of JSON."""

import dataclasses
import types
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import polars as pl
from pydantic import TypeAdapter

from envrig.utils.errors import EnvrigError

FORMAT_VERSION = 1
_VERSION_KEY = "envrig_format"
_SCALARS = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}

Row = TypeVar("Row")


def write_rows(path: Path, kind: type[Row], rows: Iterable[Row]) -> None:
    rows = list(rows)
    columns = _columns(kind)  # type: ignore[arg-type]
    frame = pl.DataFrame([column.series(name, map(attrgetter(name), rows)) for name, column in columns.items()])
    path.parent.mkdir(parents=True, exist_ok=True)
    # Never half a file under the real name: the next run reads it to learn what was paid for.
    partial = path.with_suffix(".partial")
    try:
        metadata = {_VERSION_KEY: str(FORMAT_VERSION)}
        frame.sort(frame.columns[:2]).write_parquet(partial, compression_level=1, metadata=metadata)
    except (OSError, pl.exceptions.ComputeError) as error:
        partial.unlink(missing_ok=True)
        raise EnvrigError(f"cannot write {path}: {error}. Check that its disk has room, and run again.") from error
    partial.replace(path)


def read_rows(path: Path, kind: type[Row]) -> list[Row]:
    columns = _columns(kind)  # type: ignore[arg-type]
    return [
        kind(**{name: column.load(row[name]) for name, column in columns.items() if name in row})
        for row in scan(path).collect().iter_rows(named=True)
    ]


def scan(path: Path) -> pl.LazyFrame:
    try:
        version = int(pl.read_parquet_metadata(path).get(_VERSION_KEY, 0))
    except FileNotFoundError as error:
        raise EnvrigError(f"{path} is missing. Run the stages before this one: envrig run.") from error
    except pl.exceptions.PolarsError as error:
        raise EnvrigError(f"{path} is damaged. Restore it with `dvc checkout --force`, or delete it.") from error
    if version > FORMAT_VERSION:
        raise EnvrigError(f"{path} has format {version}, from a newer envrig. Upgrade envrig.")
    return pl.scan_parquet(path, glob=False)


@dataclasses.dataclass(frozen=True)
class _Column:
    dtype: type[pl.DataType]
    dump: Callable[[Any], Any] | None = None
    load: Callable[[Any], Any] = lambda value: value

    def series(self, name: str, values: Iterable[Any]) -> pl.Series:
        return pl.Series(name, list(map(self.dump, values) if self.dump else values), dtype=self.dtype)


@cache
def _columns(kind: type) -> dict[str, _Column]:
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: _column(hints[field.name]) for field in dataclasses.fields(kind)}


def _column(hint: Any) -> _Column:
    inner = get_args(hint)[0] if get_origin(hint) in (Union, types.UnionType) else hint
    inner = str if get_origin(inner) is Literal else inner
    if inner in _SCALARS:
        return _Column(_SCALARS[inner])
    adapter = TypeAdapter(hint)
    return _Column(pl.String, lambda value: adapter.dump_json(value).decode(), adapter.validate_json)
