"""A miner that asks a model for lessons and workflows, keeps short wins as examples, and curates the bank."""

from collections.abc import Callable, Sequence

from envrig.agents import actions
from envrig.core import Episode, Replayer, Skill, Task
from envrig.core.calls import Generate
from envrig.core.skill import LESSON, WORKFLOW
from envrig.method.miner.curator import Curator, read_fields
from envrig.method.miner.examples import example_of
from envrig.method.transcripts import as_lived
from envrig.models.chat import Chat, FormatError, tagged
from envrig.models.model import Model
from envrig.utils.sizes import clip

MAX_LESSONS = 3


class LlmMiner:
    def __init__(self, model: Model) -> None:
        self._model = model

    def study(self, task: Task, episodes: Sequence[Episode], replayer: Replayer, ask: Generate) -> list[Skill]:
        win, loss = _most_telling(episodes)
        shown = [episode for episode in (win, loss) if episode]
        if not shown:
            return []
        chat = Chat(self._model, [episode.id for episode in shown])

        def question(cap: int) -> str:
            return chat.prompt(
                "lessons",
                tools=actions.described_within(shown[0].tools, cap),
                goal=clip(task.goal, cap),
                win=as_lived(win, cap) if win else "",
                loss=as_lived(loss, cap) if loss else "",
                helped=bool(win and win.is_wrapped),
                weakness=clip(shown[0].weakness, cap),
            )

        system = chat.with_policy(chat.prompt("system", most=MAX_LESSONS), shown[0].instructions)
        written = chat.consult(system, question, _read_skills) or []
        sources = tuple(episode.id for episode in shown)
        skills = [Skill(*fields, kind=kind, sources=sources) for kind, fields in written if win or kind == LESSON]
        return [*skills[:MAX_LESSONS], *filter(None, [example_of(episodes)])]

    def distil(self, notes: Sequence[list[Skill]]) -> list[Skill]:
        return [skill for skills in notes for skill in skills]

    def curate(self, bank: Sequence[Skill], new: Sequence[Skill], flaw_in: Callable[[Skill], str]) -> list[Skill]:
        return Curator(self._model, flaw_in).curate(bank, new)


def _most_telling(episodes: Sequence[Episode]) -> tuple[Episode | None, Episode | None]:
    """The win with the least help, beside an unwrapped loss: under a wrapper, a loss has the drilled habit too."""
    acted = [episode for episode in episodes if episode.own_steps]
    wins = [each for each in acted if each.won_first_task]
    win = min(wins, key=lambda e: (e.is_wrapped, len(e.steps) - len(e.own_steps), len(e.steps)), default=None)
    losses = [each for each in acted if not each.won_first_task]
    return win, max(losses, key=lambda loss: (not loss.is_wrapped, len(loss.own_steps)), default=None)


def _read_skills(said: str) -> list[tuple[str, tuple[str, str, str]]]:
    skills = [(kind, fields) for kind, text in tagged(said, LESSON, WORKFLOW) if (fields := read_fields(text))]
    if not skills and "<nothing" not in said.lower() and said.strip(". ").lower() != "nothing":
        raise FormatError("Your reply held no complete <lesson> with <title>, <when> and <content>, nor <nothing/>.")
    return skills
