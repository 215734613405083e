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

    guards: dict[str, Wrapper] = {}  # by their code
    seen, fits = set[str](), cache(lambda source: _only_meets_losses(source, episodes()))
    for key, wrapper in stored_wrappers(store, ["accepted", "imported", "untried"], decisions).items():
        if rows[key].get("origin") == "search" or (rows[key]["status"] == "untried" and key not in proposed):
            continue  # the search's Contracts know one task's dead ends, and nothing else
        for contract in (each for each in wrapper.layers if isinstance(each, Contract)):
            seen.add(source := contract.source)
            hinders = only_hinders(contract, wrapper.model_copy(update={"harder": False}))
            if source not in guards and not hinders and (key in proposed or fits(source)):
                guards[source] = Wrapper(weakness=wrapper.weakness, expected=wrapper.expected, layers=[contract])
    files = {
        folder / file_name(each): each.model_dump_json(indent=2, exclude_none=True) + "\n" for each in guards.values()
    }
    write_folder(folder, files, source=("guards", str(store.resolve())))
    return len(guards), len(seen) - len(guards)


def _only_meets_losses(source: str, episodes: list[Episode]) -> bool:
    """What hinders, or suits one task alone, shows in the wins. What needs the environment's state breaks."""
    found = replay_guard(Wrapper(layers=[Contract(code=source)]), episodes)
    never_broke = found.losses + found.wins == len(episodes)
    return never_broke and found.wins > 0 and found.losses_caught > 0 and not found.wins_disturbed
