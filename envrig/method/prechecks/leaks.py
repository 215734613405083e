"""Whether a wrapper shows the agent an answer or a solution that is known to us."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from envrig.core import Action, Episode, Observation, Step, Tool
from envrig.method.particulars import literals_in_feedback

_TELLING_STEPS = 3  # naming fewer is how a Contract says what it wants


@dataclass(frozen=True)
class KnownSolution:
    """What must not be shown, each in the form that `_plain` gives.

    Attributes:
        steps: The distinct steps of a way to win.
        answer: The arguments of its last call that the goal does not give away.
        alternatives: Other values that those may take. A text that names one of these too tells nothing.
        from_grader: Values that the designer can know only from the grader's feedback.
    """

    steps: list[str] = field(default_factory=list)
    answer: list[str] = field(default_factory=list)
    alternatives: list[str] = field(default_factory=list)
    from_grader: list[str] = field(default_factory=list)


def known_solution(solution: Sequence[Action], goal: str, tools: Sequence[Tool]) -> KnownSolution:
    steps = list(dict.fromkeys(_plain(str(action)) for action in solution))
    if not solution or solution[-1].command is not None:
        return KnownSolution(steps)
    last = solution[-1]
    answer = [text for value in last.args.values() if (text := _plain(str(value))).strip() and text not in _plain(goal)]
    schemas = [
        each for tool in tools if tool.name == last.name for each in tool.parameters.get("properties", {}).values()
    ]
    options = {_plain(str(option)) for schema in schemas for option in schema.get("enum", ())}
    return KnownSolution(steps, answer, sorted(options.difference(answer)))


def only_in_feedback(episodes: Sequence[Episode]) -> list[str]:
    """The numbers, names and quotations in it that neither the agent nor the environment has used."""
    steps = [step for episode in episodes for step in (episode.opening, *episode.steps) if step]
    public = [f"{each.goal} {each.instructions} {each.tools}" for each in episodes]
    public += [f"{step.env_action} {step.env_observation and step.env_observation.as_text()}" for step in steps]
    said = {literal for each in episodes if each.verdict for literal in literals_in_feedback(each.verdict.feedback)}
    known = _plain(" ".join(public)) if said else ""
    return sorted({plain for literal in said if (plain := _plain(literal)) and plain not in known})


def leak_in(episode: Episode, secrets: KnownSolution) -> str | None:
    pairs = list(_seen_and_said(episode, secrets))

    def added(text: str, among: Sequence[tuple[str, str]] = pairs) -> bool:
        return any(seen.count(text) > said.count(text) for seen, said in among)

    named = sum(map(added, secrets.steps))
    if named and named >= min(_TELLING_STEPS, len(secrets.steps)):
        return (
            f"it spells out {named} steps of a known solution" if named > 1 else "it shows the agent the known answer"
        )
    if any(map(added, secrets.from_grader)):
        return "it shows the agent what only the grader's feedback said"
    telling = [pair for pair in pairs if not any(added(other, [pair]) for other in secrets.alternatives)]
    if secrets.answer and all(added(part, telling) for part in secrets.answer):
        return "it shows the agent the known answer"
    return "it lists only the winning action at every step" if _is_led(episode) else None


def _seen_and_said(episode: Episode, secrets: KnownSolution) -> Iterator[tuple[str, str]]:
    """Wherever a layer wrote to the agent: that, and all that could honestly be in it, an echo too."""
    assert episode.opening
    staged = [step for step in episode.steps if not step.action]
    listed: set[str] = set()
    for step in (episode.opening, *episode.own_steps):
        is_opening = step is episode.opening
        honest = [step.env_observation, *(each.env_observation for each in staged[-1:] if is_opening)]
        if bare := honest[-1]:
            listed = set(bare.actions or ())
        by_layer = any(name.startswith(("contract", "stage")) for name in step.changed_by)
        if not (step.altered and by_layer) or step.altered.done:
            continue
        echo = _retold(staged, step.altered.text, secrets) if is_opening else [str(step.action)]
        seen, said = _plain(_told(step.altered)), _plain(" ".join([*map(_told, honest), *echo]))
        if not (bare and bare.done):  # at a hand-over, the list is the next task's
            seen += _plain(" ".join(set(step.altered.actions or ()) - listed))
        commands = set(map(_plain, listed))
        if commands.difference(secrets.steps) and all(each in seen for each in commands):
            said += "".join(commands)  # the whole list in words tells nothing
        yield seen, said


def _retold(staged: Sequence[Step], opening: str, secrets: KnownSolution) -> list[str]:
    """In a conversation, the opening retells a Stage's steps. Any but a step of the solution is the designer's text."""
    answers = [_told(step.env_observation) for step in staged[:-1] if step.observation.text in opening]
    actions = [str(step.env_action) for step in staged if str(step.env_action) in opening]
    return answers + [action for action in actions if _plain(action) in secrets.steps]


def _told(observation: Observation | None) -> str:
    return f"{observation.text} {observation.data or ''} {observation.error or ''}" if observation else ""


def _is_led(episode: Episode) -> bool:
    assert episode.opening
    before = [episode.opening, *episode.own_steps][:-1]
    hid_some = any(len(step.env_observation.actions or ()) > 1 for step in before if step.env_observation)
    return episode.won and hid_some and all(len(step.observation.actions or ()) == 1 for step in before)


@lru_cache(maxsize=2048)  # the same commands are listed at every step
def _plain(text: str) -> str:
    """Lower-case words between blanks, so that a match needs whole words, and case or punctuation cannot hide it."""
    return "".join(f" {word} " for word in re.findall(r"[^\W_]+", text.lower()))
