"""Read a command, or a call of a tool, as a verb and the things that it acts on. It knows only English prepositions."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from envrig.core import Action, Episode

_LINKS = frozenset(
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
        return spelt(self.form, ["_" if kind.isdigit() else kind for kind in self.kinds])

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
        if not _WORD.fullmatch(token) or _LINKS.issuperset(token.split("/")):
            form.append(token)
        elif form[-1] == "_":
            things[-1].append(token)
        else:
            form.append("_")
            things.append([token])
    names = tuple(" ".join(thing) for thing in things)
    return Command(text, " ".join(form), names, tuple(map(kind_of, names)))


def verb_of(form: str) -> str:
    return re.split(r"[ (]", form, maxsplit=1)[0]


def spelt(form: str, things: Iterable[str]) -> str:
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
    return frozenset(words(text)) - _LINKS


def names(vocabulary: frozenset[str], kind: str) -> bool:
    """Whether these words, usually a goal's, name things of this kind."""
    return kind in vocabulary or (bool(kind) and vocabulary.issuperset(kind.lower().split()))


@dataclass(frozen=True, slots=True)
class Move:
    """A command that reached the environment, and the commands listed before and after it."""

    command: Command
    before: frozenset[str]
    after: frozenset[str]
    text: str

    @property
    def opened(self) -> list[Command]:
        """The commands that this one made possible."""
        return [parse(text) for text in sorted(self.after - self.before)]


def first_listed(episode: Episode) -> list[Command]:
    assert episode.opening and episode.opening.env_observation
    return [parse(text) for text in episode.opening.env_observation.actions or ()]


def moves_of(episode: Episode) -> list[Move]:
    """What happened in the bare environment on the episode's first task, whatever the layers showed."""
    listed = frozenset(command.text for command in first_listed(episode))
    moves = []
    for step in episode.steps:
        if step.env_action and step.env_observation and step.part == 0:
            before, listed = listed, frozenset(step.env_observation.actions or ())
            moves.append(Move(parse(str(step.env_action)), before, listed, step.env_observation.text))
    return moves


def discoveries(episode: Episode) -> Iterator[Move]:
    """Moves after which a thing could be acted on that no earlier move had mentioned."""
    told = ""
    known = {thing for command in first_listed(episode) for thing in command.things}
    for move in moves_of(episode):
        things = {thing for command in move.opened for thing in command.things}
        if any(thing not in told for thing in things - known):
            yield move
        known |= things
        told += move.text.lower()
