"""Of a store's Contracts, those that are fit to stand around a live agent's tools."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from envrig.core import Contract, Episode, Wrapper
from envrig.core.guard import only_hinders
from envrig.logs.diagnosis.guard_replay import MAX_REPLAYS, replay_guard
from envrig.logs.diagnosis.guards import file_name
from envrig.results.exports import stored_wrappers
from envrig.results.store.episodes import LEARNABLE, stored_episodes
from envrig.results.store.query import fetch_rows, open_store
from envrig.utils.outputs import write_folder

_SAMPLE = f"""episode_id IN (
    SELECT episode_id FROM episodes WHERE wrapper_id IS NULL AND {LEARNABLE}
    QUALIFY row_number() OVER (PARTITION BY outcome ORDER BY md5(episode_id)) <= {MAX_REPLAYS}
)"""


def write_guards(store: Path, folder: Path, decisions: Mapping[str, str]) -> tuple[int, int]:
    """A file for each Contract. Returns how many were written, and how many left out."""
    with open_store(store) as connection:
        rows = {row["wrapper_id"]: row for row in fetch_rows(connection, "SELECT * EXCLUDE (layers) FROM wrappers")}
        proposed = {row["wrapper_id"] for row in fetch_rows(connection, "FROM guards")}

    @cache
    def episodes() -> list[Episode]:
        return list(stored_episodes(store, _SAMPLE))

    guards: dict[str, Wrapper] = {}
    seen = set[str]()
    for key, wrapper in stored_wrappers(store, ["accepted", "imported", "untried"], decisions).items():
        row = rows[key]
        if row.get("origin") == "search" or (row["status"] == "untried" and key not in proposed):
            continue  # the search's Contracts know one task's dead ends, and nothing else
        for contract in (each for each in wrapper.layers if isinstance(each, Contract) and each.source not in seen):
            seen.add(contract.source)
            guard = Wrapper(weakness=wrapper.weakness, expected=wrapper.expected, layers=[contract])
            if only_hinders(contract, wrapper.model_copy(update={"harder": False})):
                continue
            is_meant_to_help = contract.is_rule and (key in proposed or row["direction"] in ("easier", "drill"))
            if is_meant_to_help or _only_meets_losses(guard, episodes()):
                guards[file_name(guard)] = guard
    files = {folder / name: each.model_dump_json(indent=2, exclude_none=True) + "\n" for name, each in guards.items()}
    write_folder(folder, files, source=("guards", str(store.resolve())))
    return len(guards), len(seen) - len(guards)


def _only_meets_losses(guard: Wrapper, episodes: list[Episode]) -> bool:
    """Code may do anything. What hinders shows in the wins, and what needs the environment's state breaks."""
    found = replay_guard(guard, episodes)
    never_broke = found.losses + found.wins == len(episodes)
    return never_broke and found.wins > 0 and found.losses_caught > 0 and not found.wins_disturbed
