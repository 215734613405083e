"""An episode without its observations, so that many fit in memory."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from envrig.core import Action, Episode
from envrig.core.library import IDENTIFIER
from envrig.logs.formats.transcript import EXPECTED_ACTIONS, is_speech

_MIN_SHARED_WORDS = 1 / 3
_ACTIONS: TypeAdapter[list[Action] | None] = TypeAdapter(list[Action] | None)
_IDENTIFIER = re.compile(IDENTIFIER)
_NAME = re.compile(r"[\w./-]{1,64}")
# Here-documents and quotations, whose lines are no commands.
_QUOTED = re.compile(r"""<<-? ?['"]?(\w+)['"]?.*?(?:\n\1\b|\Z)|'[^']*'?|"(?:\\.|[^"\\])*"?""", re.DOTALL)
_PROGRAM = re.compile(r"(?:^|&&|\|\||[;\n]) *(?:\w+=\S* +)*([\w./-]{1,64})(?: (-{0,2}[A-Za-z][\w-]{0,48}))?(?![^\s;])")


class Verb(NamedTuple):
    """A tool, or with a `carrier`, the first word or two of a command that this tool carries."""

    name: str
    carrier: str = ""

    def __str__(self) -> str:
        return f"`{self.name}`"

    @property
    def pattern(self) -> str:
        """Finds the verb in an action as it is listed."""
        name = re.escape(self.name).replace("\\ ", " ")
        if self.carrier in ("", "do"):
            return rf"^{name}(?: |$)" if self.carrier else rf"^{name}\("
        start = rf'^{re.escape(self.carrier)}\(.*?command="(?:.*(?:&&|\|\||;|\\n))? *(?:\w+=\S* +)*'
        return rf'{start}{name}(?:[ ;"]|\\n)'

    def overlaps(self, other: "Verb") -> bool:
        return f"{self.name} ".startswith(f"{other.name} ") or f"{other.name} ".startswith(f"{self.name} ")


class Call(NamedTuple):
    """`sent` and `answer` are hashes. `unshown` are the arguments with an identifier that nothing had shown."""

    t: int
    verbs: tuple[Verb, ...]
    sent: int
    answer: int
    failed: bool
    unshown: tuple[str, ...]
    action: Action


@dataclass(frozen=True, slots=True)
class Trace:
    """`calls` leaves out speech, and `last_step` does not. In `by_verb`, None stands for any verb."""

    id: str
    task_id: str
    won: bool
    ran_out: bool
    last_step: int
    calls: list[Call]
    by_verb: dict[Verb | None, list[Call]]
    expected: list[Action] | None = None


def trace_of(episode: Episode) -> Trace:
    shown = [episode.goal.lower(), episode.opening.observation.as_text().lower() if episode.opening else ""]
    calls: list[Call] = []
    by_verb: dict[Verb | None, list[Call]] = {None: calls}
    for t, step in enumerate(episode.steps):
        action, seen = step.action, step.altered or step.env_observation
        answer = seen.as_text() if seen else ""
        if action and not is_speech(step):
            unshown = tuple(
                key
                for key, value in action.args.items()
                if any(all(each not in text for text in shown) for each in _identifiers(value))
            )
            call = Call(
                t, verbs_of(action), hash(str(action)), hash(answer), bool(seen and seen.error), unshown, action
            )
            for verb in (None, *call.verbs):
                by_verb.setdefault(verb, []).append(call)
        shown.append(answer.lower())
    ran_out = episode.ending in ("steps", "time")
    return Trace(
        episode.id, episode.task_id, episode.won, ran_out, len(episode.steps) - 1, calls, by_verb, _expected(episode)
    )


def _expected(episode: Episode) -> list[Action] | None:
    """Any bridge may put anything under this key."""
    try:
        return _ACTIONS.validate_python(episode.verdict.details.get(EXPECTED_ACTIONS)) if episode.verdict else None
    except ValidationError:
        return None


def verbs_of(action: Action) -> tuple[Verb, ...]:
    if not _NAME.fullmatch(action.name):
        return ()
    if action.command is not None:
        return tuple(_verb(word, "do") for word in action.command.split()[:1] if _NAME.fullmatch(word))
    if not isinstance(line := action.args.get("command"), str):
        return (_verb(action.name, ""),)
    programs = _PROGRAM.findall(_QUOTED.sub("''", line))
    names = (name for program, word in programs for name in (program, f"{program} {word}".strip()))
    return tuple(_verb(name, action.name) for name in dict.fromkeys(names))


_verb = lru_cache(maxsize=10_000)(Verb)


def _identifiers(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _identifiers(each)
    elif len(text := str(value)) < 100 and (match := _IDENTIFIER.search(text)):
        yield match[1].lower()


class _Task(NamedTuple):
    instructions: int | None
    words: frozenset[str]

    def is_like(self, other: "_Task") -> bool:
        """A simulated user words the goal anew each time, so under the same instructions the id is trusted."""
        if self.instructions is not None and self.instructions == other.instructions:
            return True
        return len(self.words & other.words) >= _MIN_SHARED_WORDS * min(len(self.words), len(other.words))


def with_tasks_apart(episodes: Iterable[Episode]) -> Iterator[Episode]:
    """Benchmarks that number their tasks alike may share a store. The second task with the id 7 becomes `7 (2)`."""
    known: dict[str, list[_Task]] = defaultdict(list)
    for episode in episodes:
        instructions = re.sub(r"\d+", "", episode.opening.observation.text) if episode.opening else ""  # less a date
        task = _Task(hash(instructions) if instructions else None, frozenset(re.findall(r"\w+", episode.goal.lower())))
        same_id = known[episode.task_id]
        number = next((at for at, other in enumerate(same_id) if task.is_like(other)), len(same_id))
        if number == len(same_id):
            same_id.append(task)
        yield replace(episode, task_id=f"{episode.task_id} ({number + 1})") if number else episode
