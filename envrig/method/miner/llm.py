"""A miner that asks a model for lessons, in ReasoningBank's manner."""

import re
from collections.abc import Sequence

from envrig.core import Episode, Replayer, Skill, Task
from envrig.core.calls import Generate
from envrig.method.transcripts import as_lived
from envrig.models.chat import Chat, FormatError, last_tagged, tagged
from envrig.models.model import Model
from envrig.utils.sizes import clip

MAX_LESSONS = 3
_FIELDS = {"title": 100, "when": 300, "content": 600}  # and the most characters of each
# A numbered thing, or a name, path or address with a digit in it.
_LITERAL = re.compile(r"\b[a-z]+ \d+\b|\b(?=[\w./@-]*\d)(?=[\w./@-]*[a-z])[\w./@-]{4,}\b")
_WRAPPER_WORDS = re.compile(r"\b(?:wrappers?|contracts?|sandbox|staged)\b|\(given\)")


class LlmMiner:
    def __init__(self, model: Model) -> None:
        self._model = model

    def study(self, task: Task, episodes: Sequence[Episode], replayer: Replayer, ask: Generate) -> list[Skill]:
        win, loss = _most_telling(episodes)
        shown = [episode for episode in (win, loss) if episode]
        if not shown:
            return []
        chat = Chat(self._model, [episode.id for episode in shown])

        def question(max_chars: int) -> str:
            won, lost = (as_lived(each, max_chars * 3 // 4 // len(shown)) if each else "" for each in (win, loss))
            return chat.prompt("lessons", goal=clip(task.goal, max_chars // 8), win=won, loss=lost)

        system = chat.with_policy(chat.prompt("system", most=MAX_LESSONS), shown[0].instructions)
        lessons = chat.consult(system, question, _read_lessons) or []
        sources = tuple(episode.id for episode in shown)
        portable = [lesson for lesson in lessons if _is_portable(" ".join(lesson), task, shown)]
        return [Skill(title, when, content, sources=sources) for title, when, content in portable[:MAX_LESSONS]]

    def distil(self, notes: Sequence[list[Skill]]) -> list[Skill]:
        return [skill for skills in notes for skill in skills]


def _most_telling(episodes: Sequence[Episode]) -> tuple[Episode | None, Episode | None]:
    """The shortest win, and the longest loss from the same start if there is one, so that only the agent differs."""
    acted = [episode for episode in episodes if episode.own_steps]
    win = min((each for each in acted if each.won_first_task), key=lambda each: len(each.steps), default=None)
    losses = [episode for episode in acted if not episode.won_first_task]
    alike = [loss for loss in losses if win and loss.opening == win.opening]
    return win, max(alike or losses, key=lambda loss: len(loss.own_steps), default=None)


def _read_lessons(said: str) -> list[list[str]]:
    found = [[last_tagged(text, tag)[:most] for tag, most in _FIELDS.items()] for _, text in tagged(said, "lesson")]
    lessons = [lesson for lesson in found if all(field.strip(". ") for field in lesson)]
    if not lessons and "<nothing" not in said.lower() and said.strip(". ").lower() != "nothing":
        raise FormatError("Your reply held no complete <lesson> with <title>, <when> and <content>, nor <nothing/>.")
    return lessons


def _is_portable(lesson: str, task: Task, episodes: Sequence[Episode]) -> bool:
    """Whether a lesson is free of this task's own names, and of talk of wrappers that the task did not bring up."""
    lesson = lesson.lower()
    done = " ".join([task.goal, *(str(step.env_action) for episode in episodes for step in episode.steps)]).lower()
    if task.id.lower() in lesson or task.goal.lower().strip(". ") in lesson:
        return False
    if set(_LITERAL.findall(lesson)) & set(_LITERAL.findall(done)):
        return False
    return all(word in done for word in _WRAPPER_WORDS.findall(lesson))
