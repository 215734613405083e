"""Errors and wasted calls by tool, which logs show without any verdict."""

from collections.abc import Iterable
from dataclasses import dataclass

from envrig.logs.diagnosis.traces import Trace


@dataclass
class ToolUse:
    """`repeats` are calls that were made before, and got the same answer again. `example` has the most of those."""

    tool: str
    calls: int = 0
    errors: int = 0
    repeats: int = 0
    example: str = ""


def tool_use(traces: Iterable[Trace]) -> list[ToolUse]:
    """The tools with the most errors and repeats come first."""
    uses: dict[str, ToolUse] = {}
    worst: dict[str, int] = {}
    for trace in traces:
        seen: set[tuple[int, int]] = set()
        repeats: dict[str, int] = {}
        for call in trace.calls:
            use = uses.setdefault(call.action.name, ToolUse(call.action.name))
            use.calls, use.errors = use.calls + 1, use.errors + call.failed
            repeats[use.tool] = repeats.get(use.tool, 0) + ((call.sent, call.answer) in seen)
            seen.add((call.sent, call.answer))
        for tool, count in repeats.items():
            uses[tool].repeats += count
            if count > worst.get(tool, 0):
                worst[tool], uses[tool].example = count, trace.id
    return sorted(uses.values(), key=lambda use: (-use.errors - use.repeats, -use.calls, use.tool))
