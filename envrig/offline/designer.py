"""The offline designer: the task's cluster picks the remedies, and the cluster's commands fill them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from envrig.core.layers import Layer, Stage, Wrapper
from envrig.core.records import Episode
from envrig.core.session import Ask
from envrig.offline import contracts, diagnosis
from envrig.offline.commands import content_words, moves_of, names, parse
from envrig.offline.diagnosis import DISTRACTED, IDLE, IGNORED, LOST, REPEATED, SEARCHES, UNDID, UNFINISHED, on_goal
from envrig.roles import Brief, Diagnosis, Weakness

_COMMON = 0.25  # the share of a cluster's failures that makes a finding worth a remedy
_MOST_REPEATS = 2


class OfflineDesigner:
    def diagnose(self, failure: Episode, peers: Sequence[Episode], ask: Ask) -> Diagnosis:
        return diagnosis.diagnose(failure, peers)

    def propose(self, brief: Brief, ask: Ask) -> Wrapper | None:
        tried = [attempt.wrapper.layers for attempt in brief.attempts]
        ideas = _easier(brief, brief.weakness) if brief.direction == "easier" and brief.weakness else _harder(brief)
        for layers, expected in ideas:
            if layers and layers not in tried:
                weakness = brief.weakness.name if brief.weakness else "has never had to retry a step"
                return Wrapper(task_id=brief.task.id, weakness=weakness, expected=expected, layers=layers)
        return None


def _easier(brief: Brief, weakness: Weakness) -> Iterator[tuple[list[Layer], str]]:
    """Ideas for a task that was never won, the best for the present evidence first."""
    found = _Findings(weakness)
    if any(attempt.ruling == "trivial" for attempt in brief.attempts):
        yield from _with_less_help(brief, found)
        return
    focus = found.focus(brief.task.goal, everything=bool(brief.attempts))
    episodes = [*brief.baseline, *(episode for attempt in brief.attempts for episode in attempt.episodes)]
    needs_head_start = brief.attempts or found.share(LOST) + found.share(IGNORED) + found.share(UNFINISHED) >= 0.5
    if not needs_head_start:
        yield focus, "With the stray commands gone, the agent sometimes wins."
    for stage in _head_starts([episode for episode in episodes if episode.graded], found.forms(UNDID, everything=True)):
        yield (
            [stage, *focus],
            "Starting from its own furthest point, with fewer ways to stray, the agent sometimes wins.",
        )
    yield focus, "With the stray commands gone, the agent sometimes wins."


def _with_less_help(brief: Brief, found: "_Findings") -> Iterator[tuple[list[Layer], str]]:
    """Take one kind of help out of the wrapper that was always won."""
    layers = next(attempt for attempt in reversed(brief.attempts) if attempt.ruling == "trivial").wrapper.layers
    for dropped in layers:
        yield [layer for layer in layers if layer is not dropped], "With less help, the agent sometimes fails."
    for left_out in (UNDID, DISTRACTED):
        yield found.focus(brief.task.goal, True, left_out), "With less help, the agent sometimes fails."


def _harder(brief: Brief) -> Iterator[tuple[list[Layer], str]]:
    """Jam the verbs that finish the task, twice as often after each wrapper that was still always won."""
    verbs = {moves[-1].command.verb for win in brief.baseline if win.won and (moves := moves_of(win))}
    if verbs and all(attempt.ruling == "trivial" for attempt in brief.attempts):
        yield [contracts.jam(verbs, 2 ** len(brief.attempts))], "The agent wins only when it tries again."


class _Findings:
    """What a cluster's failures have in common."""

    def __init__(self, weakness: Weakness) -> None:
        self._all = [each.findings for each in weakness.diagnoses]
        self._searches = {form for findings in self._all for form in findings.get(SEARCHES, ())}

    def share(self, finding: str) -> float:
        return sum(finding in findings for findings in self._all) / len(self._all)

    def forms(self, finding: str, everything: bool) -> set[str]:
        counts = Counter(form for findings in self._all for form in findings.get(finding, ()))
        return set(counts) - self._searches if everything or self.share(finding) >= _COMMON else set()

    def focus(self, goal: str, everything: bool, left_out: str = "") -> list[Layer]:
        """A Contract against the cluster's common faults, or against all that it has."""
        forms = {each: self.forms(each, everything) for each in (IDLE, DISTRACTED, UNDID)} | {left_out: set()}
        off_goal = forms[IDLE] | forms[DISTRACTED]
        most_repeats = _MOST_REPEATS if self.share(REPEATED) >= _COMMON else None
        if not (off_goal or forms[UNDID] or most_repeats):
            return []
        return [contracts.focus(content_words(goal), off_goal, forms[UNDID], most_repeats)]


def _head_starts(episodes: Sequence[Episode], undoing: set[str]) -> Iterator[Stage]:
    """The starts of the agent's own episodes: those that did most to the goal's things first, then the shortest."""
    ranked = []
    for episode in episodes:
        goal, moves = content_words(episode.goal), moves_of(episode)
        actions = [step.env_action for step in episode.steps if step.env_action and step.part == 0]
        at_start = {kind for move in moves[:1] for text in move.before for kind in parse(text).kinds}
        progress = set()
        for length, move in enumerate(moves, 1):
            command = move.command
            if not on_goal(move, goal) or command.kinds[0] in at_start:
                continue
            if command.form in undoing and not all(names(goal, kind) for kind in command.kinds):
                break
            if command.form not in undoing and (command.form, command.things[0]) not in progress:
                progress.add((command.form, command.things[0]))
                ranked.append((-len(progress), length, episode.id, actions[:length]))
    for *_, start in sorted(ranked, key=lambda entry: entry[:3]):
        yield Stage(actions=start)
