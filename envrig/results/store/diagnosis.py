"""A diagnosis holds only as long as the episodes and verdicts that it was made from."""

import logging
import shutil
from pathlib import Path

import duckdb

from envrig.results.store.episodes import LEARNABLE
from envrig.utils.identity import digest

logger = logging.getLogger(__name__)

DIAGNOSIS = "diagnosis"  # the subfolder of the imports
BASIS = "basis.txt"
_STAGE = "SELECT if(count(*) > 0, 'import', 'baseline') FROM episodes WHERE stage = 'import'"
_GRADED = f"FROM episodes WHERE stage = ? AND {LEARNABLE}"
_VERDICTS = f"SELECT bit_xor(md5_number(concat(episode_id, outcome))) {_GRADED}"
_STEPS = f"""SELECT bit_xor(md5_number(concat(episode_id, t, action, observation))) FROM steps
WHERE episode_id IN (SELECT episode_id {_GRADED})"""


def diagnosed_stage(store: duckdb.DuckDBPyConnection) -> str:
    return str(store.execute(_STAGE).fetchall()[0][0])


def basis_of(store: duckdb.DuckDBPyConnection) -> str:
    """A digest of all that a diagnosis of this store would read."""
    stage = diagnosed_stage(store)
    # An imported episode's id stands for its steps, but a played one's only for its place.
    queries = [_VERDICTS] if stage == "import" else [_VERDICTS, _STEPS]
    return digest([store.execute(query, [stage]).fetchall() for query in queries])


def is_stale(folder: Path, store: duckdb.DuckDBPyConnection) -> bool:
    return (folder / BASIS).exists() and (folder / BASIS).read_text(encoding="utf-8") != basis_of(store)


def drop_diagnosis(folder: Path) -> None:
    shutil.rmtree(folder)
    logger.warning(
        "the diagnosis was dropped with its guards and skills, since the episodes or verdicts that it "
        "rested on have changed. Run `envrig diagnose` again."
    )
