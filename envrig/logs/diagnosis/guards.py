"""Propose a guard for a flaw, replay it over the logs, and save it."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from envrig.core import Episode, Wrapper
from envrig.logs.diagnosis.flaw import Flaw
from envrig.logs.diagnosis.guard_replay import MAX_REPLAYS, Replayed, replay_guard
from envrig.logs.diagnosis.traces import Trace
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest
from envrig.utils.masking import masked
from envrig.utils.outputs import write_output


def sample_of(traces: Iterable[Trace]) -> list[str]:
    """The ids of the episodes to replay. A hash of the id draws them, so the same logs give the same sample."""
    drawn = sorted(traces, key=lambda trace: digest("replay", trace.id))
    return [key for won in (False, True) for key in [each.id for each in drawn if each.won == won][:MAX_REPLAYS]]


def replayed(flaw: Flaw, episodes: Sequence[Episode]) -> Replayed | None:
    """None where no ready Contract fits the flaw."""
    if not (contract := flaw.contract):
        return None
    return replay_guard(Wrapper(weakness=flaw.name, expected=flaw.advice, layers=[contract]), episodes)


def file_name(wrapper: Wrapper) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", wrapper.weakness.lower())[:10])[:100]
    return f"{words or 'guard'}-{digest(wrapper)[:6]}.json"


def save(wrapper: Wrapper, folder: Path) -> tuple[Path, bool]:
    """The file, and whether the user has edited it. Its name covers its content, so none is ever written twice."""
    path = folder / file_name(wrapper)
    if not path.exists():
        write_output(path, wrapper.model_dump_json(indent=2, exclude_none=True) + "\n")
    try:
        return path, Wrapper.load(path) not in (wrapper, masked(wrapper))
    except EnvrigError:
        return path, True
