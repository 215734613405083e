"""What people decided about wrappers, in a file that belongs in git."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from envrig.utils.textfiles import read_versioned, write_whole

FORMAT_VERSION = 2


class Review(BaseModel):
    """A rejection has the ids of the wrapper's `episodes`, which a later run's store may lack."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    decision: Literal["approved", "rejected"]
    note: str = ""
    episodes: tuple[str, ...] = ()


class _File(BaseModel):
    version: int
    reviews: dict[str, Review]


def load_reviews(path: Path) -> dict[str, Review]:
    """By wrapper id, which covers the layers, so that a decision never passes to other code."""
    return read_versioned(path, _File, FORMAT_VERSION).reviews if path.exists() else {}


def load_decisions(path: Path) -> dict[str, str]:
    return {key: review.decision for key, review in load_reviews(path).items()}


def barred_episodes(reviews: Mapping[str, Review]) -> dict[str, str]:
    """The wrapper of each episode that a rejection names."""
    return {each: key for key, review in reviews.items() if review.decision == "rejected" for each in review.episodes}


def add_reviews(path: Path, new: Mapping[str, Review]) -> None:
    content = _File(version=FORMAT_VERSION, reviews=dict(sorted((load_reviews(path) | dict(new)).items())))
    write_whole(path, content.model_dump_json(indent=2) + "\n")
