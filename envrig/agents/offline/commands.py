"""Read a command, or a call of a tool, as a verb and the things that it acts on. It knows only English prepositions."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from envrig.core import Action, Episode, Step

_STOP_WORDS = frozenset(
    "a an the about across against at behind by down for from in inside into of off on onto out over through "  # noqa: SIM905
    "to towards under up using with".split()
)
_TOKEN = re.compile(r"\w+=|\w+(?:[-./']\w+)*|\S")
_WORD = re.compile(r"\w+(?:[-./']\w+)*")


@dataclass(frozen=True, slots=True)
class Command:
    """`tie red rope 2 to post` has the form `tie _ to _`, and things of the kinds `red rope` and `post`."""

    text: str
    form: str
    things: tuple[str, ...]
    kinds: tuple[str, ...]

    @property
    def verb(self) -> str:
        return verb_of(self.form)

    @property
    def shape(self) -> str:
        """The same for commands that differ only in numbers."""
        return fill_form(self.form, ["_" if kind.isdigit() else kind for kind in self.kinds])

    @property
    def place(self) -> str:
        """Where the command's effects show: its last thing."""
        return self.things[-1] if self.things else self.form


@lru_cache(maxsize=50_000)
def parse(text: str) -> Command:
    if call := Action.parse(text):
        blanks = (f'{key}="_"' if isinstance(value, str) else f"{key}=_" for key, value in call.args.items())
        values = tuple(v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in call.args.values())
        return Command(text, f"{call.name}({', '.join(blanks)})", values, tuple(map(kind_of, values)))
    tokens = _TOKEN.findall(text.lower())
    form, things = tokens[:1], list[list[str]]()
    for token in tokens[1:]:
        if not _WORD.fullmatch(token) or _STOP_WORDS.issuperset(token.split("/")):
            form.append(token)
        elif form[-1] == "_":
            things[-1].append(token)
        else:
            form.append("_")
            things.append([token])
    names = tuple(" ".join(thing) for thing in things)
    return Command(text, " ".join(form), names, tuple(map(kind_of, names)))


@lru_cache(maxsize=1024)
def verb_of(form: str) -> str:
    return re.split(r"[ (]", form, maxsplit=1)[0]


def fill_form(form: str, things: Iterable[str]) -> str:
    """A form with its blanks filled."""
    remaining = iter(things)
    return re.sub(r"(?<=[ =\"])_(?=$|[ ,)\"])", lambda _: next(remaining, "_"), form)


def kind_of(thing: str) -> str:
    """A thing's name without the numbers that tell it from others like it."""
    return " ".join(word for word in thing.split() if not word.isdigit()) or thing


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


@lru_cache(maxsize=1024)
def content_words(text: str) -> frozenset[str]:
    return frozenset(words(text)) - _STOP_WORDS


def mentions(vocabulary: frozenset[str], kind: str) -> bool:
    """Whether these words, usually a goal's, name things of this kind."""
    return kind in vocabulary or (bool(kind) and vocabulary.issuperset(kind.lower().split()))


def things_in(commands: Iterable[Command]) -> set[str]:
    return {thing for command in commands for thing in command.things}


@dataclass(frozen=True, slots=True)
class Move:
    """A command that was carried out, the commands listed before and after it, and the reply."""

    command: Command
    before: Sequence[str]
    after: Sequence[str]
    reply: str

    @property
    def enabled(self) -> list[Command]:
        """The commands that this one made possible."""
        return [parse(text) for text in sorted(set(self.after).difference(self.before))]

    @property
    def had_no_effect(self) -> bool:
        return set(self.before) == set(self.after)

    def enables(self, form: str, thing: str) -> bool:
        """Whether it made a command of this form possible, with this as its first thing."""
        return any((command.form, command.things[:1]) == (form, (thing,)) for command in self.enabled)


def env_actions(steps: Iterable[Step]) -> list[Action]:
    """The actions that reached the bare environment, those of Stages included."""
    return [step.env_action for step in steps if step.env_action]


def first_listed(episode: Episode) -> list[Command]:
    assert episode.opening and episode.opening.env_observation
    return [parse(text) for text in episode.opening.env_observation.actions or ()]


def moves_of(*episodes: Episode) -> list[Move]:
    """What happened in the bare environment on each episode's first task, whatever the layers showed."""
    moves = []
    for episode in episodes:
        listed = [command.text for command in first_listed(episode)]
        for step in episode.steps:
            if step.env_action and step.env_observation and step.part == 0:
                before, listed = listed, step.env_observation.actions or []
                moves.append(Move(parse(str(step.env_action)), before, listed, step.env_observation.text))
    return moves


def discoveries(*episodes: Episode) -> Iterator[Move]:
    """Moves after which a thing could be acted on that no earlier reply of the episode had mentioned."""
    for episode in episodes:
        replies, known = "", things_in(first_listed(episode))
        for move in moves_of(episode):
            things = things_in(move.enabled)
            if any(thing not in replies for thing in things - known):
                yield move
            known |= things
            replies += move.reply.lower()
