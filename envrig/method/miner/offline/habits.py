"""Learn from wins what to do when, for tasks whose goal does not settle the steps."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from envrig.agents.offline.commands import Command, content_words, moves_of, parse
from envrig.agents.offline.habits import HABITS, Habits, Situation, abstractions
from envrig.core import Episode, Skill
from envrig.method.miner.offline.choices import Choice, Choices, Option

_MIN_WINS = 3
_MAX_READINGS, _MAX_CANDIDATES, _FOLDS = 2, 12, 3
_MAX_ADVICE = 12
_OF_READINGS = "at any time", "if the reply to"
_WORTHWHILE = 0.9  # a reading has to cut the loss to this share
_CHATTER = "if the last reply says"  # so many words that some would fit any few wins by chance


@dataclass(frozen=True)
class Demonstration:
    """A win, and before each step, the new replies that commands without effect would have got there."""

    win: Episode
    replies: list[dict[str, str]]


def habit_skills(demos: Sequence[Demonstration]) -> list[Skill]:
    if len(demos) < _MIN_WINS:
        return []
    readings = _worth_reading(demos)
    choices = list(_choices(demos, readings))
    fitted = Choices(choices).weights() if choices else {}
    weights: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for (what, when), weight in fitted.items():
        if round(weight, 2):
            weights[what][when] = round(weight, 2)
    if not weights:
        return []
    strongest = sorted((-weight, what, when) for what in weights for when, weight in weights[what].items())
    one_each = {what: when for _, what, when in reversed(strongest)}
    advice = [f"Do {what} {when}." for strength, what, when in strongest if strength < 0 and one_each[what] == when]
    content = " ".join([*(f"Early on, do {each}." for each in readings), *advice[:_MAX_ADVICE]])
    data = Habits(readings=readings, weights=weights).model_dump()
    sources = tuple(demo.win.id for demo in demos)
    return [Skill("What to do when", demos[0].win.goal, content, HABITS, data, len(demos), sources)]


def _worth_reading(demos: Sequence[Demonstration]) -> list[str]:
    """The commands whose replies help to predict the steps of wins that were not fitted to.

    No verifier asks for them, so cutting a win down removes them.
    """
    replies: defaultdict[str, set[str]] = defaultdict(set)
    wins: Counter[str] = Counter()
    for demo in demos:
        shapes = [(parse(text).shape, reply) for news in demo.replies for text, reply in news.items()]
        wins.update({shape for shape, _ in shapes})
        for shape, reply in shapes:
            replies[shape].add(reply)
    informative = [shape for shape, seen in replies.items() if 2 * wins[shape] > len(demos) and len(seen) > 1]
    candidates = sorted(informative, key=lambda shape: (-len(replies[shape]), shape))[:_MAX_CANDIDATES]
    chosen: list[str] = []
    if not (candidates and any(_choices(demos, [], to_compare=True))):
        return chosen

    def loss_with(readings: Sequence[str]) -> float:
        return round(Choices(list(_choices(demos, readings, to_compare=True))).cross_validated_loss(_FOLDS), 3)

    least = loss_with([])
    for _ in range(_MAX_READINGS):
        losses = {shape: loss_with([*chosen, shape]) for shape in candidates if shape not in chosen}
        if not losses or min(losses.values()) > _WORTHWHILE * least:
            break
        chosen, least = [*chosen, min(losses, key=losses.__getitem__)], min(losses.values())
    return chosen


def _choices(demos: Sequence[Demonstration], readings: Sequence[str], to_compare: bool = False) -> Iterator[Choice]:
    """To compare readings, it takes only the wins' own steps, and only the conditions that readings give."""
    # A word that every goal has tells nothing, and would only lighten the penalty on what is done at any time.
    shared = frozenset.intersection(*(content_words(demo.win.goal) for demo in demos))
    wanted = _OF_READINGS if to_compare else ""
    unwanted = _CHATTER, *(f"if the goal says '{word}'" for word in shared)
    for task, demo in enumerate(demos):
        for situation, listed, taken in _steps_of(demo, readings, with_readings=not to_compare):
            options = []
            for command in listed:
                when = [c for c in situation.conditions(command) if c.startswith(wanted) and not c.startswith(unwanted)]
                options.append(Option(abstractions(command), when))
            yield Choice(task, options, listed.index(taken))


def _steps_of(
    demo: Demonstration, readings: Sequence[str], with_readings: bool
) -> Iterator[tuple[Situation, list[Command], Command]]:
    """The win's steps, with each reading put in wherever it has news."""
    assert demo.win.opening and demo.win.opening.env_observation
    situation = Situation(demo.win.goal, demo.win.opening.env_observation.text, readings)
    for move, news in zip_longest(moves_of(demo.win), demo.replies):
        listed = [parse(text) for text in sorted(set(move.before))]
        for reading in (each for each in listed if each.text in (news or ()) and each.shape in readings):
            if with_readings:
                yield situation, listed, reading
            situation.observe(reading, news[reading.text])
        if move.command in listed:
            yield situation, listed, move.command
        situation.observe(move.command, move.reply)
