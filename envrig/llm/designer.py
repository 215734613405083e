"""A designer that asks a model. The model proposes; the objective decides."""

import json
import re
import textwrap
from collections.abc import Sequence

from envrig.core.layers import Chain, Contract, Layer, Stage, Wrapper
from envrig.core.model import Ask
from envrig.core.records import Episode
from envrig.llm import actions
from envrig.llm.chat import Chat, FormatError, Voice, last_tagged, tagged
from envrig.llm.sizes import clip
from envrig.llm.transcripts import as_played
from envrig.roles import Attempt, Brief, Diagnosis

_UNDIAGNOSED = Diagnosis("no diagnosis", "The model gave no usable diagnosis of this failure.")
_FENCE = re.compile(r"^\s*```\w*\s*$", re.MULTILINE)
_LONGEST_LABEL, _LONGEST_SENTENCES = 80, 600
_EXAMPLES = 5


class LlmDesigner:
    def __init__(self, voice: Voice) -> None:
        self._voice = voice

    def diagnose(self, failure: Episode, peers: Sequence[Episode], ask: Ask) -> Diagnosis:
        chat = Chat(self._voice, ask, failure.id)
        win = min((peer for peer in peers if peer.won), key=lambda peer: len(peer.steps), default=None)

        def question(room: int) -> str:
            goal, won = clip(failure.goal, room // 8), as_played(win, room // 4) if win else ""
            return chat.prompt("diagnose", goal=goal, failure=as_played(failure, room // 2), win=won)

        def read(said: str) -> Diagnosis:
            return Diagnosis(_required(said, "label")[:_LONGEST_LABEL], _required(said, "why")[:_LONGEST_SENTENCES])

        return chat.consult(chat.prompt("diagnose_system"), question, read) or _UNDIAGNOSED

    def name(self, diagnoses: Sequence[Diagnosis], ask: Ask) -> str:
        chat = Chat(self._voice, ask, "name")
        listed = "\n".join(f"- {each}" for each in list(dict.fromkeys(each.description for each in diagnoses))[:20])
        name = chat.consult(
            chat.prompt("name_system"),
            lambda room: chat.prompt("name", diagnoses=clip(listed, room * 3 // 4)),
            lambda said: _required(said, "name")[:_LONGEST_LABEL],
        )
        return name or diagnoses[0].label

    def propose(self, brief: Brief, ask: Ask) -> Wrapper | None:
        chat = Chat(self._voice, ask, (brief.baseline[0].id, len(brief.attempts)))
        return chat.consult(
            chat.prompt("propose_system"),
            lambda room: chat.prompt("propose", **_about(brief, room)),
            lambda said: _read_wrapper(said, brief),
        )


def _about(brief: Brief, room: int) -> dict[str, object]:
    own = min(brief.baseline, key=lambda episode: len(episode.steps) * (1 if episode.won else -1))
    share = room // (6 if brief.attempts else 4)
    diagnoses = list(dict.fromkeys(each.description for each in brief.weakness.diagnoses)) if brief.weakness else []
    chainable = "\n".join(f"{task.id}: {clip(task.goal, 200)}" for task in brief.chainable)
    return {
        "goal": clip(brief.task.goal, room // 10),
        "direction": brief.direction,
        "rollouts": len(brief.baseline),
        "max_steps": brief.max_steps,
        "commands": actions.takes_commands(brief.tools),
        "tools": clip(actions.described(brief.tools), room // 8),
        "state": clip(json.dumps(brief.state, ensure_ascii=False), room // 16),
        "listed": clip("\n".join(own.opening.observation.actions or () if own.opening else ()), room // 16),
        "cluster": brief.weakness and "\n- ".join([brief.weakness.name, *diagnoses[:_EXAMPLES]]),
        "episode": as_played(own, share),
        "contrast": brief.contrast and f"Goal: {brief.contrast.goal:.300}\n{as_played(brief.contrast, share // 2)}",
        "chainable": clip(chainable, room // 16),
        "earlier": "\n".join(f"- {each.wrapper.expected:.200} -> {each.reason:.200}" for each in brief.attempts[:-1]),
        "last": brief.attempts and _about_attempt(brief.attempts[-1], share),
    }


def _about_attempt(attempt: Attempt, room: int) -> dict[str, object]:
    one_of_each = {episode.outcome: episode for episode in reversed(attempt.episodes)}
    return {
        "wrapper": clip("\n".join(map(_written, attempt.wrapper.layers)), room),
        "reason": attempt.reason,
        "rollouts": [as_played(episode, room // len(one_of_each)) for episode in one_of_each.values()],
    }


def _written(layer: Layer) -> str:
    """A layer in the form that the model writes."""
    if isinstance(layer, Stage):
        lines = (str(a) if a.name == "do" else json.dumps({"name": a.name, "args": a.args}) for a in layer.actions)
        content = "\n".join(lines)
    else:
        content = layer.code if isinstance(layer, Contract) else layer.task_id
    return f"<{layer.kind}>\n{content}\n</{layer.kind}>"


def _read_wrapper(said: str, brief: Brief) -> Wrapper | None:
    layers: list[Layer] = []
    for kind, content in tagged(said, "stage", "contract", "chain"):
        content = textwrap.dedent(_FENCE.sub("", content)).strip()
        if kind == "stage" and content:
            lines = filter(None, map(str.strip, content.splitlines()))
            layers.append(Stage(actions=[actions.from_text(line, brief.tools) for line in lines]))
        elif kind == "contract" and content:
            layers.append(Contract(code=content))
        elif content:
            if content not in [task.id for task in brief.chainable]:
                raise FormatError("A chain must hold the id of one of the listed tasks, and nothing else.")
            layers.append(Chain(task_id=content))
    if not layers:
        if "<skip" in said.lower():
            return None
        raise FormatError("Your reply held no complete <stage>, <contract> or <chain>.")
    if any(layers == attempt.wrapper.layers for attempt in brief.attempts):
        raise FormatError("That wrapper has been tried already. Change it.")
    weakness = last_tagged(said, "weakness") or (brief.weakness.name if brief.weakness else "")
    return Wrapper(task_id=brief.task.id, weakness=weakness, expected=last_tagged(said, "expected"), layers=layers)


def _required(said: str, tag: str) -> str:
    if content := last_tagged(said, tag).strip(". "):
        return content
    raise FormatError(f"Your reply held no <{tag}>...</{tag}>.")
