"""A reward outside 0 to 1 shows that its log is on another scale, where not even a 1 need be a win."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from envrig.logs.formats.transcript import is_on_scale
from envrig.logs.importing.runs import Run

ADVICE = "Give the least reward that is a success with --success-at N"


def off_scale(files: Mapping[Path, Sequence[Run]]) -> dict[Path, str]:
    """The files whose rewards cannot be read, each with the reason. A family's files of one episode are one log."""
    logs: dict[Path | str, list[Run]] = defaultdict(list)
    for file, runs in files.items():
        logs[file if len(runs) > 1 else runs[0].family] += [run for run in runs if run.reward is not None]
    refused: dict[Path, str] = {}
    for runs in logs.values():
        rewards = [run.reward for run in runs if run.reward is not None]
        if not all(map(is_on_scale, rewards)):
            reason = f"the rewards go from {min(rewards):g} to {max(rewards):g}, and not from 0 to 1. {ADVICE}"
            refused |= dict.fromkeys((run.file for run in runs), reason)
    return refused
