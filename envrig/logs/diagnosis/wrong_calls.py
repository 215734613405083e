"""Where a loss first departs from the calls that its grader expected, or else from those of its task's wins."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from envrig.core import Action
from envrig.logs.diagnosis.flaw import Flaw
from envrig.logs.diagnosis.traces import Call, Trace, Verb

_MAX_SHARE_THAT_DIFFER = 0.25  # of the wins. Where more do, as with most look-ups, the tool's calls decide nothing
_MAX_WINS = 5  # of a task, to take the reference from

Kind = Literal["wrong", "missing", "extra"]
Source = Literal["grader", "wins"]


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
    by_grader = [(trace, trace.expected) for trace in traces if trace.expected is not None]
    others = ((trace, [win for win in wins[trace.task_id] if win is not trace]) for trace in traces)
    by_wins = [(trace, _agreed(peers)) for trace, peers in others if peers and trace.expected is None]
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


def _first(referenced: Sequence[tuple[Trace, list[Action]]], source: Source) -> dict[str, WrongCall]:
    departures = {trace.id: list(_departures(trace, reference, source)) for trace, reference in referenced}
    uses, differs = Counter[str](), Counter[str]()
    for trace, reference in referenced:
        if trace.won:
            uses.update({each.name for each in reference} | {call.action.name for call in _tool_calls(trace)})
            differs.update({each.tool for each in departures[trace.id]})
    # A grader's word is enough. Wins must show, by agreeing with each other, that a tool's calls matter.
    named = {each.name for _, reference in referenced for each in reference}
    deciding = {
        tool
        for tool in named
        if differs[tool] <= _MAX_SHARE_THAT_DIFFER * uses[tool] and (uses[tool] or source == "grader")
    }
    ordered = (sorted(each, key=lambda call: (call.kind == "missing", call.step)) for each in departures.values())
    firsts = (next((call for call in calls if call.tool in deciding), None) for calls in ordered)
    return {call.episode_id: call for call in firsts if call}


def _departures(trace: Trace, reference: Iterable[Action], source: Source) -> Iterator[WrongCall]:
    """Order does not count, and neither does a call that failed, since it changed nothing."""
    wanted, unmatched = list(reference), []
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
        else:
            yield WrongCall(trace.id, call.t, name, "extra", [], source)
    yield from (WrongCall(trace.id, max(trace.last_step, 0), each.name, "missing", [], source) for each in wanted)


def _agreed(wins: Sequence[Trace]) -> list[Action]:
    first, *others = ([call.action for call in _tool_calls(win)] for win in wins)
    return [each for each in first if all(each in other for other in others)]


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
