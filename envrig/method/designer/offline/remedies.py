"""Ideas for a task that is too hard: its cluster picks the remedies, and the cluster's verbs fill them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from envrig.agents.offline.commands import content_words, env_actions, moves_of
from envrig.core import Episode, Layer, Stage
from envrig.method.designer.offline import diagnosis as found
from envrig.method.designer.offline.contracts import Focus, block_losing_commands
from envrig.method.protocols import Brief, Diagnosis

_COMMON = 0.25  # the share of a cluster's failures that makes a finding worth a remedy at first
_USUAL = 0.5

Idea = tuple[list[Layer], str]  # layers, and what is expected of them


class _Findings:
    """What a cluster's failures have in common."""

    def __init__(self, diagnoses: Sequence[Diagnosis]) -> None:
        self._all = [each.findings for each in diagnoses]

    def share(self, *findings: str) -> float:
        return sum(any(finding in each for finding in findings) for each in self._all) / len(self._all)

    def verbs(self, *findings: str, share: float = 0) -> list[str]:
        """The verbs that at least this share of the failures has under these findings."""
        counts = Counter(verb for each in self._all for verb in {v for f in findings for v in each.get(f, ())})
        return sorted(verb for verb, count in counts.items() if count >= share * len(self._all))


def easier(brief: Brief, eager: bool = False) -> Iterator[Idea]:
    """Ideas for a task that was never won, the best for the present evidence first. `eager` skips the mildest."""
    cluster = _Findings(brief.cluster.diagnoses if brief.cluster else [found.random_diagnosis(_episodes(brief))])
    if trivial := [attempt for attempt in brief.attempts if attempt.ruling == "too_easy"]:
        layers = trivial[0].wrapper.layers
        for dropped in layers:
            yield [layer for layer in layers if layer is not dropped], "With less help, the agent sometimes fails."
        return
    if cluster.share(found.FATAL) >= _USUAL:
        yield from _against_losing_steps(brief, cluster)
    mild = not (brief.attempts or eager)
    focus = _focus(brief, cluster, _COMMON if mild else 0)
    head_starts = [[stage] for stage in _head_starts(_episodes(brief), frozenset(focus.targets))]
    if mild and cluster.share(found.LOST, found.IGNORED, found.UNFINISHED) < _USUAL:
        yield focus.layers(), "With the stray commands gone, the agent sometimes wins."
    # What was missing may be another kind of step or more of the same, so try with a gate and without in turn.
    gates = [focus.gated_verbs, [] if focus.gated_verbs else focus.undo_verbs]
    for head_start in head_starts or [[]]:
        for gated in reversed(gates) if brief.revision % 2 else gates:
            layers = [*head_start, *replace(focus, gated_verbs=gated).layers()]
            yield layers, "From its own furthest point, with fewer ways to stray, the agent sometimes wins."


def _against_losing_steps(brief: Brief, cluster: _Findings) -> Iterator[Idea]:
    """Ideas for a task that the agent loses by a step of its own."""
    verbs = cluster.verbs(found.FATAL)
    # Where one verb ends every episode, the task needs it, and a loss before the wait may only have come too soon.
    waiting = verbs if len(verbs) == 1 else []
    played = _episodes(brief)[len(brief.baseline) if waiting else 0 :]
    lost = [[move.command.text for move in moves_of(each)] for each in played if each.ending == "done" and not each.won]
    repeated = {commands[-1] for commands in lost if commands and commands[-1] in commands[:-1]}
    never = {commands[-1] for commands in lost if commands} - repeated
    safer = block_losing_commands(sorted(never), sorted(repeated), waiting)
    if brief.revision % 2 and not waiting:
        focus = Focus(targets=sorted(content_words(brief.task.goal)), stray_verbs=verbs)
        yield [safer, *focus.layers()], "Without the verbs that lose such tasks, the agent sometimes wins."
    yield [safer], "Without the steps that have lost this task, the agent sometimes wins."


def _episodes(brief: Brief) -> list[Episode]:
    return [*brief.baseline, *(episode for attempt in brief.attempts for episode in attempt.episodes if episode.graded)]


def _focus(brief: Brief, cluster: _Findings, share: float) -> Focus:
    targets, searches = found.target_words(brief.baseline), cluster.verbs(found.SEARCHES)
    handling = cluster
    if not cluster.verbs(found.HANDLED):
        # The cluster never reached its targets, so only this task's other failures can say what goes wrong then.
        own = [found.diagnose(episode, brief.baseline) for episode in _episodes(brief) if not episode.won]
        handling = _Findings([each for each in own if each.findings[found.HANDLED]])
    return Focus(
        targets=sorted(targets),
        places=sorted(content_words(brief.task.goal) - targets),
        stray_verbs=[verb for verb in cluster.verbs(found.IDLE, found.DISTRACTED, share=share) if verb not in searches],
        undo_verbs=handling.verbs(found.UNDID, found.PREMATURE, share=share),
        gated_verbs=handling.verbs(found.PREMATURE, share=_USUAL),
        routine_verbs=handling.verbs(found.HANDLED, share=_USUAL),
        no_circles=cluster.share(found.REPEATED, found.LOST) >= share,
    )


def _head_starts(episodes: Sequence[Episode], targets: frozenset[str]) -> list[Stage]:
    """The starts of the agent's own episodes, up to where it first got to a target. The shortest come first."""
    starts = []
    for episode in episodes:
        reached = [at for at, move in enumerate(moves_of(episode)) if found.on_target(move, targets)]
        if reached:
            starts.append(env_actions(episode.steps)[: reached[0] + 1])
    return [Stage(actions=start) for start in sorted(starts, key=len)]
