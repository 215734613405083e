"""The offline designer: it diagnoses by rules, and proposes the first idea that has not been tried."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from envrig.agents.offline.commands import moves_of
from envrig.core import Chain, Contract, Episode, Layer, Wrapper
from envrig.core.calls import Generate
from envrig.method.designer.offline.contracts import starting_with
from envrig.method.designer.offline.diagnosis import diagnose
from envrig.method.designer.offline.drills import drill_for
from envrig.method.designer.offline.ladders import ladder_for
from envrig.method.designer.offline.remedies import Idea, easier
from envrig.method.protocols import ADVICE, CONTRACT, Brief, Cluster, Diagnosis


class OfflineDesigner:
    def diagnose(self, failure: Episode, peers: Sequence[Episode], ask: Generate) -> Diagnosis:
        return diagnose(failure, peers)

    def name(self, diagnoses: Sequence[Diagnosis], ask: Generate) -> str:
        return Counter(each.label for each in diagnoses).most_common(1)[0][0]

    def propose(self, brief: Brief, ask: Generate) -> Wrapper | list[Wrapper] | None:
        if brief.direction == "drill":
            return None if brief.attempts else drill_for(brief)
        if brief.cluster and CONTRACT in (lead := brief.cluster.diagnoses[0].findings):
            # The cluster is a flaw from imported logs. Its guard comes first, and then our own diagnoses decide.
            if lead[CONTRACT] and not brief.attempts:
                idea: Idea = [Contract.model_validate_json(lead[CONTRACT][0])], lead[ADVICE][0]
                return next(_wrappers(brief, [idea], tried=[]))
            own = brief.cluster.diagnoses[1:]
            brief = replace(brief, cluster=Cluster(self.name(own, ask), own) if own else None)
        if brief.wants_ladder:
            return list(_wrappers(brief, ladder_for(brief), tried=[]))
        ideas = easier(brief) if brief.direction == "easier" else _harder(brief)
        return next(_wrappers(brief, ideas, [attempt.wrapper.layers for attempt in brief.attempts]), None)


def _wrappers(brief: Brief, ideas: Iterable[Idea], tried: list[list[Layer]]) -> Iterator[Wrapper]:
    unnamed = "has never been stretched by this task" if brief.direction == "harder" else "fails this task"
    weakness = brief.cluster.name if brief.cluster else unnamed
    for layers, expected in ideas:
        if layers and layers not in tried:
            tried.append(layers)
            yield Wrapper(task_id=brief.task.id, weakness=weakness, expected=expected, layers=layers)


def _harder(brief: Brief) -> Iterator[Idea]:
    """A Chain, one more task for as long as it is always won, and in between the finishing verbs fail at first."""
    verbs = {moves[-1].command.verb for win in brief.baseline if (moves := moves_of(win))}
    if verbs and (brief.revision % 3 == 2 or not brief.chainable):
        failing = Contract(use="fail_once", args={"pattern": starting_with(*sorted(verbs)), "times": 2**brief.revision})
        yield [failing], "The agent wins only when it tries again."
    chains = [each.wrapper.layers for each in brief.attempts if each.ruling == "too_easy"]
    base = next((layers for layers in chains[::-1] if isinstance(layers[-1], Chain)), [])
    own = [link for link in brief.chainable if not link.env]
    foreign = [link for link in brief.chainable if link.env]
    for link in filter(None, chain.from_iterable(zip_longest(foreign, own))):
        if (further := Chain(task_id=link.task.id, env=link.env)) not in base:
            yield [*base, further], "With a further task in the same steps, the agent sometimes runs out of them."
