"""What belongs to one training task alone, such as its answer or an order's number. No skill may state it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise

from envrig.core import Episode, Task

# A name, number, path or address with a digit in it, and a thing with a short number.
_LITERAL = re.compile(r"(?<![\w./@-])(?=[\w.,/@-]*\d)\w[\w.,/@-]+\w|\b[^\W\d]+ \d{1,2}\b")
_SINGLED_OUT = re.compile(r"""\b\d+\b(?![.,]\d)|(?<=[a-z,:] )[A-Z]\w+|(?<=['"`])\w[^'"`\n]{0,60}(?=['"`])""")
_LIST_MARKER = re.compile(r"(?:^|(?<=[.:;] ))\d{1,2}[.)](?= \w)", re.MULTILINE)
_MAX_ANSWER_WORDS = 12  # a longer argument is code or prose


def literals_in_feedback(feedback: str) -> set[str]:
    """What a grader may have given away: numbers, names and quotations."""
    return {*_LITERAL.findall(feedback), *_SINGLED_OUT.findall(feedback)}


class Particulars:
    """A value that a second task has too, such as `gate 1` or `python3`, belongs to the environment."""

    def __init__(self, tasks: Sequence[Task], episodes: Mapping[str, Sequence[Episode]]) -> None:
        self._tasks, self._episodes = tasks, episodes
        self._is_particular: dict[str, bool] = {}

    def __call__(self, text: str) -> list[str]:
        """Those that the text states, the longest first."""
        text = _LIST_MARKER.sub("", text.lower()) if re.search(r"\b1[.)] ", text) else text.lower()
        found = (value for value in self._values if value in text and _whole(value).search(text))
        return [value for value in found if self._belongs_to_one(value)]

    def mention(self, words: str) -> bool:
        """Whether any task, or the policy, has these words."""
        return any(words in text for text in (self._common, *self._texts))

    def _belongs_to_one(self, value: str) -> bool:
        if value not in self._is_particular:
            holders = (text for text in self._texts if value in text and _whole(value).search(text))
            # What the policy and the tools say is common to all, however few the tasks.
            is_common = _whole(value).search(self._common) or (next(holders, None) and next(holders, None))
            self._is_particular[value] = not is_common
        return self._is_particular[value]

    @cached_property
    def _values(self) -> list[str]:
        values = {value.lower().strip(". ") for task in self._tasks for value in self._values_of(task)}
        return sorted(filter(None, values), key=lambda value: (-len(value), value))

    def _values_of(self, task: Task) -> Iterator[str]:
        yield from _LITERAL.findall(task.goal)
        yield task.id if _LITERAL.search(task.id) else ""
        for episode in self._episodes.get(task.id, ()):
            actions = [step.env_action for step in episode.steps if step.env_action and step.part == 0]
            yield from (literal for action in actions for literal in _LITERAL.findall(str(action)))
            yield from literals_in_feedback(episode.verdict.feedback if episode.verdict else "")
            yield from _answers_in(episode) if episode.won_first_task else ()

    @cached_property
    def _texts(self) -> list[str]:
        def said_in(episode: Episode) -> Iterator[str]:
            yield episode.verdict.feedback if episode.verdict else ""
            for step in filter(None, (episode.opening, *episode.steps)):
                if step.env_observation and step.part == 0:
                    yield from (str(step.env_action or ""), step.env_observation.text)
                    yield from step.env_observation.actions or ()

        return [
            "\n".join({task.goal, task.id}.union(*map(said_in, self._episodes.get(task.id, ())))).lower()
            for task in self._tasks
        ]

    @cached_property
    def _common(self) -> str:
        firsts = (episodes[0] for episodes in self._episodes.values() if episodes)
        return "\n".join({f"{each.instructions} {each.tools}" for each in firsts}).lower()


def _answers_in(win: Episode) -> Iterator[str]:
    """The short values in its last two calls, since an answer may be followed by a submit. Or what was typed."""
    steps = [step for step in (win.opening, *win.steps) if step and step.env_observation and step.part == 0]
    for before, step in list(pairwise(steps))[-2:]:
        assert step.env_action and before.env_observation
        if (command := step.env_action.command) is None:
            values = _leaves(step.env_action.args)
        else:
            values = [] if before.env_observation.actions else [command.partition(" ")[2] or command]
        words = _MAX_ANSWER_WORDS if step is steps[-1] else 3  # what comes before is more often a command
        yield from (value for value in values if len(value.split()) <= words)


def _leaves(value: object) -> list[str]:
    if isinstance(value, dict | list):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in _leaves(each)]
    return [] if isinstance(value, bool | None) else [str(value)]


def without(particulars: Sequence[str], text: str) -> str:
    """The text with a blank for each. Of `rope 2`, only the number goes."""
    for value in particulars:
        numbered = re.fullmatch(r"([^\W\d]+ )\d{1,2}", value)
        text = _whole(value).sub(f"{numbered[1] if numbered else ''}...", text)
    return text


def _whole(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(value)}(?!\w)", re.IGNORECASE)
