"""Wrappers out of a store."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

from envrig.core import Wrapper
from envrig.method.rows import Round
from envrig.params.arms import RESHAPED
from envrig.results.store.query import query_store
from envrig.utils.outputs import write_folder

# Those without an arm were imported, or are guards. Other arms' wrappers are only there to be compared with.
_USABLE = f"""SELECT wrapper_id, seed, round, status, review, json_object(
    'task_id', task_id, 'weakness', weakness, 'expected', expected, 'layers', layers, 'measure', measure
) FROM wrappers WHERE arm IS NULL OR arm = '{RESHAPED}' ORDER BY task_id, wrapper_id"""


def stored_wrappers(
    store: Path,
    statuses: Collection[str],
    decisions: Mapping[str, str],
    at: Round | None = None,
    review_required: bool = False,
) -> dict[str, Wrapper]:
    """By id, those with one of these statuses that reviews allow. `decisions` may be newer than the store."""
    allowed = ["approved"] if review_required else ["approved", None]
    return {
        key: Wrapper(**json.loads(text))
        for key, seed, number, status, review, text in query_store(store, _USABLE).rows
        if status in statuses and at in (None, Round(seed, number)) and decisions.get(key, review) in allowed
    }


def write_wrappers(store: Path, folder: Path, decisions: Mapping[str, str]) -> int:
    found = stored_wrappers(store, ["accepted", "imported", "flagged"], decisions)
    files = {
        folder / f"{Path(wrapper_id).name}.json": wrapper.model_dump_json(indent=2, exclude_none=True) + "\n"
        for wrapper_id, wrapper in found.items()
    }
    return write_folder(folder, files, source=("wrappers", str(store.resolve())))
