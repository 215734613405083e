"""Where a loss first departs from the calls that its grader expected, or else from those of its task's wins."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from envrig.core import Action
from envrig.logs.diagnosis.flaw import Flaw
from envrig.logs.diagnosis.traces import Call, Trace, Verb

_MAX_SHARE_THAT_DIFFER = 0.25  # of the wins. Where more do, as with most look-ups, the tool's calls decide nothing
_MAX_WINS = 5  # of a task, to take the reference from

Kind = Literal["wrong", "missing", "extra"]
Source = Literal["grader", "wins"]
_Ways = Sequence[list[Action]]  # the calls of each way that is known to win a task


@dataclass(frozen=True)
class WrongCall:
    """A missing call has the episode's last step. `arguments` are those of a wrong one that differ."""

    episode_id: str
    step: int
    tool: str
    kind: Kind
    arguments: list[str]
    source: Source

    def __str__(self) -> str:
        who = "the grader expects" if self.source == "grader" else "the task's wins make"
        if self.kind == "wrong":
            named = ", ".join(f"`{each}`" for each in self.arguments)
            return f"step {self.step} differs in {named} from the call of `{self.tool}` that {who}"
        if self.kind == "missing":
            return f"it lacks a call of `{self.tool}` that {who}"
        return f"step {self.step} is one call of `{self.tool}` more than {who}"


def first_wrong_calls(traces: Sequence[Trace]) -> dict[str, WrongCall]:
    """By episode. Wins are judged too, against other wins, so that the two can be compared."""
    wins: defaultdict[str, list[Trace]] = defaultdict(list)
    for trace in traces:
        if trace.won and len(wins[trace.task_id]) <= _MAX_WINS:
            wins[trace.task_id].append(trace)
    by_grader = [(trace, [trace.expected]) for trace in traces if trace.expected is not None]
    others = ((trace, [win for win in wins[trace.task_id] if win is not trace]) for trace in traces)
    by_wins = [
        (trace, [[call.action for call in _tool_calls(win)] for win in peers])
        for trace, peers in others
        if peers and trace.expected is None
    ]
    return _first(by_grader, "grader") | _first(by_wins, "wins")


def as_flaws(found: Mapping[str, WrongCall]) -> Iterator[Flaw]:
    """One for each tool and kind in which the grader's expectation was missed."""

    def flaw(tool: str, kind: Kind) -> Flaw:
        def steps_in(trace: Trace) -> list[int] | None:
            call = found.get(trace.id)
            return [call.step] if call and (call.tool, call.kind, call.source) == (tool, kind, "grader") else None

        name, advice = {
            "wrong": ("passes {} a value that the grader does not expect", "Check each argument of {} first."),
            "missing": ("leaves out a call of {} that the grader expects", "Make each call of {} that is needed."),
            "extra": ("makes a call of {} that the grader does not expect", "Check that {} is wanted and allowed."),
        }[kind]
        verb = Verb(tool)
        title, when = advice.format(verb).rstrip("."), f"The task may need {verb}."
        return Flaw(steps_in, "mistake", 1, name.format(verb), title, when, advice.format(verb), verb)

    return (flaw(*each) for each in sorted({(c.tool, c.kind) for c in found.values() if c.source == "grader"}))


def _first(referenced: Sequence[tuple[Trace, _Ways]], source: Source) -> dict[str, WrongCall]:
    departures = {trace.id: list(_departures(trace, ways, source)) for trace, ways in referenced}
    uses, differs = Counter[str](), Counter[str]()
    for trace, ways in referenced:
        if trace.won:
            uses.update({each.name for each in _agreed(ways)} | {call.action.name for call in _tool_calls(trace)})
            differs.update({each.tool for each in departures[trace.id]})

    def decides(call: WrongCall) -> bool:
        """A grader's word is enough. Wins must show, by agreeing with each other, that a tool's calls matter."""
        if call.kind == "extra" and differs[call.tool]:
            return False
        if uses[call.tool]:
            return differs[call.tool] <= _MAX_SHARE_THAT_DIFFER * uses[call.tool]
        return source == "grader" and (call.kind != "extra" or bool(uses))

    def order(call: WrongCall) -> tuple[bool, bool, int]:
        """Last comes what may be a look-up: a win departs on its tool too, or it is extra and no win uses that."""
        may_be_harmless = differs[call.tool] > 0 or (call.kind == "extra" and not uses[call.tool])
        return may_be_harmless, call.kind == "missing", call.step

    firsts = (min(filter(decides, calls), key=order, default=None) for calls in departures.values())
    return {call.episode_id: call for call in firsts if call}


def _departures(trace: Trace, ways: _Ways, source: Source) -> Iterator[WrongCall]:
    """Order does not count, and neither does a call that failed, since it changed nothing."""
    wanted, unmatched = _agreed(ways), []
    made = Counter(call.action.name for call in _tool_calls(trace))
    for call in _tool_calls(trace):
        if match := next((each for each in wanted if _fulfils(call.action, each)), None):
            wanted.remove(match)
        else:
            unmatched.append(call)
    for call in unmatched:
        name = call.action.name
        alike = [(_differing(call.action, each), each) for each in wanted if each.name == name]
        if alike:
            arguments, nearest = min(alike, key=lambda each: len(each[0]))
            wanted.remove(nearest)
            yield WrongCall(trace.id, call.t, name, "wrong", arguments, source)
        elif all(made[name] > sum(each.name == name for each in way) for way in ways):
            yield WrongCall(trace.id, call.t, name, "extra", [], source)
    yield from (WrongCall(trace.id, max(trace.last_step, 0), each.name, "missing", [], source) for each in wanted)


def _agreed(ways: _Ways) -> list[Action]:
    first, *others = ways
    return [
        each for at, each in enumerate(first, 1) if all(way.count(each) >= first[:at].count(each) for way in others)
    ]


def _tool_calls(trace: Trace) -> Iterator[Call]:
    """Commands are left out, since no two wins word theirs alike."""
    return (call for call in trace.calls if not call.failed and call.verbs and not call.verbs[0].carrier)


def _fulfils(made: Action, wanted: Action) -> bool:
    return made.name == wanted.name and not _differing(made, wanted)


def _differing(made: Action, wanted: Action) -> list[str]:
    return [name for name, value in wanted.args.items() if not _holds(made.args.get(name), value)]


def _holds(given: object, wanted: object) -> bool:
    """A call may give more fields than were asked for."""
    if isinstance(given, dict) and isinstance(wanted, dict):
        return all(_holds(given.get(name), value) for name, value in wanted.items())
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_holds, given, wanted))
    return given == wanted
