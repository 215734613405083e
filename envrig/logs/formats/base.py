"""What a log format provides, and the tools for reading its JSON."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import from_json

from envrig.logs.formats.transcript import Transcript

Record = dict[str, Any]
# A data frame writes the task 7 as 7.0 if its column has a gap.
TaskId = Annotated[str, BeforeValidator(lambda id_: int(id_) if isinstance(id_, float) and id_.is_integer() else id_)]


@dataclass(frozen=True)
class LogFormat:
    """A format's module defines one as `FORMAT`, and is named in registry.py.

    Attributes:
        name: Stored as the `source` of its episodes.
        recognises: Whether a JSON object is of this format: a whole file, a line, or an item of a list.
        read: Gets one episode's record and its file. It raises ValueError or EnvrigError for a bad record, which is
            then named and skipped, and NoEpisodeError for a sound one that is no run of its own.
        split: For a record that holds several episodes, gives one for each, so that a bad one costs no other.
        is_event: Where a run is many records, whether this is one of them. It and all after it in its file or list
            then make one record, under `events`.
    """

    name: str
    recognises: Callable[[Record], bool]
    read: Callable[[Record, Path], Transcript]
    split: Callable[[Record], Iterable[Record]] = lambda record: [record]
    is_event: Callable[[Record], bool] = lambda record: False


class NoEpisodeError(Exception):
    """Its text goes on from "files that"."""


class Part(BaseModel):
    """Any part of a log. Fields that are not named are ignored."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


def at(*places: str, **options: Any) -> Any:
    """A field that is read from the first of these dotted places. Without a default, it is required."""
    paths = ([int(key) if key.isdigit() else key for key in place.split(".")] for place in places)
    return Field(validation_alias=AliasChoices(*(AliasPath(str(first), *rest) for first, *rest in paths)), **options)


def decoded(value: Any) -> Any:
    """Tracers keep an object as JSON in a string, and a text as it is."""
    if isinstance(value, str):
        with suppress(ValueError):
            return from_json(value)
    return value
