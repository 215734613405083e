"""Keep out the banks that were mined from a wrapper which a person has rejected.

A skill cites the episodes that it was mined from, so a rejection bars the episodes of its wrapper.
"""

import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from envrig.core import Skill
from envrig.experiment import layout
from envrig.experiment.reviews import add_reviews, barred_episodes, load_reviews
from envrig.experiment.runs import fetch_store, saved_runs
from envrig.method.rows import EpisodeRow
from envrig.results.banks import read_bank
from envrig.utils.errors import EnvrigError

_EPISODES = "SELECT wrapper_id, episode_id FROM episodes WHERE list_contains(?::VARCHAR[], wrapper_id)"


def rejected_episodes(record: bool = False) -> dict[str, str]:
    """The rejected wrapper of each barred episode.

    A rejection that was written by hand names no episodes. With `record`, those found are written to reviews.json.
    """
    reviews = load_reviews(layout.reviews_path())
    lacking = [key for key, review in reviews.items() if review.decision == "rejected" and not review.episodes]
    found = {key: reviews[key].model_copy(update={"episodes": ids}) for key, ids in episodes_of(lacking).items()}
    if record and found:
        add_reviews(layout.reviews_path(), found)
    return barred_episodes(reviews | found)


def episodes_of(wrapper_ids: Collection[str]) -> dict[str, tuple[str, ...]]:
    """By wrapper: from the latest run, finished or not, or else from the newest kept run that has it."""
    if not wrapper_ids:
        return {}
    import polars as pl  # only here, since every stage reads the start banks

    from envrig.utils.parquet import scan

    pairs = _in_store(layout.home() / layout.STORE, wrapper_ids)
    under = [layout.home() / folder for folder in (layout.DATA, layout.LATER_ROUNDS)]
    for file in layout.stage_files("validate", EpisodeRow.FILE, under):
        wrapped = scan(file).filter(pl.col("wrapper_id").is_in(list(wrapper_ids)))
        pairs += wrapped.select("wrapper_id", "episode_id").collect().rows()
    with suppress(EnvrigError):  # outside git there are no kept runs
        for name in reversed(saved_runs()):
            if not (missing := set(wrapper_ids).difference(key for key, _ in pairs)):
                break
            with suppress(EnvrigError), tempfile.TemporaryDirectory() as scratch:  # its store may not be pulled
                pairs += _in_store(fetch_store(name, Path(scratch)), missing)
    found: dict[str, set[str]] = {}
    for wrapper_id, episode_id in pairs:
        found.setdefault(wrapper_id, set()).add(episode_id)
    return {wrapper_id: tuple(sorted(ids)) for wrapper_id, ids in found.items()}


def rejected_source(folder: Path, barred: Mapping[str, str]) -> str | None:
    """A rejected wrapper that the bank in this folder was mined from."""
    sources = (source for skill in read_bank(folder).values() for source in skill.sources) if barred else ()
    return next((barred[source] for source in sources if source in barred), None)


def refuse_if_rejected(folder: Path, barred: Mapping[str, str], what: str, fix: str) -> None:
    if wrapper_id := rejected_source(folder, barred):
        raise EnvrigError(f"{what} was mined from the wrapper {wrapper_id}, which has been rejected since. {fix}")


def read_start_banks(folders: Mapping[int, str]) -> dict[int, dict[str, Skill]]:
    """The param `start_banks`, read. Refuses a bank that a review has overtaken."""
    barred = rejected_episodes() if folders else {}
    for number, folder in folders.items():
        fix = f"Take round {number} out of start_banks in {layout.PARAMS}, or name another bank there."
        refuse_if_rejected(layout.home() / folder, barred, f"the start bank {folder}", fix)
    return {number: read_bank(layout.home() / folder) for number, folder in folders.items()}


def _in_store(path: Path, wrapper_ids: Collection[str]) -> list[tuple[str, str]]:
    from envrig.results.store.query import open_store

    if not path.is_file():
        return []
    with open_store(path) as store:
        return store.execute(_EPISODES, [list(wrapper_ids)]).fetchall()
