"""A designer that asks a model. The model proposes; the objective decides."""

import json
import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from pydantic import ValidationError

from envrig.agents import actions
from envrig.core import Action, Chain, Contract, Episode, Layer, Stage, Wrapper
from envrig.core.calls import Generate
from envrig.core.library import catalogue
from envrig.method.protocols import Attempt, Brief, Diagnosis, Fault
from envrig.method.transcripts import as_played, outcome_of
from envrig.models.chat import Chat, FormatError, last_tagged, tagged
from envrig.models.model import Model
from envrig.utils.errors import explain
from envrig.utils.sizes import clip, fitted

_UNDIAGNOSED = Diagnosis("no diagnosis", "The model gave no usable diagnosis of this failure.", fault="unknown")
NO_SHARED_HABIT = "no shared habit"
_FENCE = re.compile(r"^\s*```\w*\s*$", re.MULTILINE)
_MAX_LABEL, _MAX_SENTENCES = 80, 600
_EXAMPLES = 5


class LlmDesigner:
    def __init__(self, model: Model) -> None:
        self._model = model

    def diagnose(self, failure: Episode, peers: Sequence[Episode], ask: Generate) -> Diagnosis:
        chat = Chat(self._model, failure.id)
        win = min((peer for peer in peers if peer.won), key=lambda peer: len(peer.steps), default=None)

        def question(cap: int) -> str:
            goal, won = clip(failure.goal, cap), as_played(win, cap) if win else ""
            tools = actions.described_within(failure.tools, cap)
            return chat.prompt("diagnose", tools=tools, goal=goal, failure=as_played(failure, cap), win=won)

        def read(said: str) -> Diagnosis:
            label, why = _required(said, "label")[:_MAX_LABEL], _required(said, "why")[:_MAX_SENTENCES]
            whose = last_tagged(said, "fault").lower() or "agent"  # a user's own prompt may not ask
            named = [fault for fault in get_args(Fault) if fault in whose]
            if len(named) != 1:
                raise FormatError(f"<fault> must hold one word of these: {', '.join(get_args(Fault))}.")
            return Diagnosis(label, why, fault=named[0])

        system = chat.with_policy(chat.prompt("diagnose_system"), failure.instructions)
        return chat.consult(system, question, read) or _UNDIAGNOSED

    def name(self, diagnoses: Sequence[Diagnosis], ask: Generate) -> str:
        chat = Chat(self._model, "name")
        listed = "\n".join(f"- {each}" for each in list(dict.fromkeys(each.description for each in diagnoses))[:20])
        name = chat.consult(
            chat.prompt("name_system"),
            lambda cap: chat.prompt("name", diagnoses=clip(listed, cap)),
            lambda said: _required(said, "name")[:_MAX_LABEL],
        )
        return name or diagnoses[0].label

    def judge(self, episode: Episode) -> str:
        chat = Chat(self._model, episode.id)

        def question(cap: int) -> str:
            return chat.prompt("judge", goal=clip(episode.goal, cap), episode=as_played(episode, cap))

        def read(said: str) -> str:
            if (verdict := _required(said, "verdict").lower()) not in ("success", "failure", "unknown"):
                raise FormatError("<verdict> must hold success, failure or unknown.")
            return verdict

        return chat.consult(chat.prompt("judge_system"), question, read) or "unknown"

    def propose(self, brief: Brief, ask: Generate) -> list[Wrapper] | None:
        chat = Chat(self._model, (brief.baseline[0].id, brief.revision))
        system = chat.prompt("propose_system", ready=catalogue(), ladder=brief.wants_ladder, drill=bool(brief.weakness))
        return chat.consult(
            chat.with_policy(system, brief.baseline[0].instructions),
            lambda cap: chat.prompt("propose", **_about(brief, cap)),
            lambda said: _read_ladder(said, brief),
        )


def _about(brief: Brief, cap: int) -> dict[str, object]:
    own = min(brief.baseline, key=lambda episode: len(episode.steps) * (1 if episode.won else -1))
    own = brief.failure if brief.failure and brief.direction != "harder" else own
    diagnoses = list(dict.fromkeys(each.description for each in brief.cluster.diagnoses)) if brief.cluster else []
    chainable = "\n".join(f"{_label(link.env, link.task.id)}: {clip(link.task.goal, 200)}" for link in brief.chainable)
    earlier = "\n".join(f"- {each.wrapper.expected} -> {each.reason}" for each in brief.attempts[:-1])
    return {
        "goal": clip(brief.task.goal, cap),
        "direction": brief.direction,
        "rollouts": len(brief.baseline),
        "wins": sum(episode.won for episode in brief.baseline),
        "outcomes": _outcomes(brief.baseline, cap),
        "won": own.won,
        "aim": brief.aim,
        "weakness": brief.weakness,
        "max_steps": brief.max_steps,
        "commands": actions.takes_commands(brief.tools),
        "tools": actions.described_within(brief.tools, cap),
        "state": clip(json.dumps(brief.state, ensure_ascii=False), cap),
        "state_meaning": clip(brief.state_meaning, cap),
        "listed": clip("\n".join(own.opening.observation.actions or () if own.opening else ()), cap),
        "cluster": brief.cluster and clip("\n- ".join([brief.cluster.name, *diagnoses[:_EXAMPLES]]), cap),
        "episode": as_played(own, cap),
        "contrast": brief.contrast and f"Goal: {clip(brief.contrast.goal, cap)}\n{as_played(brief.contrast, cap)}",
        "chainable": clip(chainable, cap),
        "earlier": clip(earlier, cap),
        "last": brief.attempts and _about_attempt(brief.attempts[-1], cap),
    }


def _outcomes(episodes: Sequence[Episode], characters: int) -> str:
    def lines(cap: int) -> str:
        counts = Counter(outcome_of(episode, cap) for episode in episodes)
        return "\n".join(f"{count} of {len(episodes)}: {outcome}" for outcome, count in counts.items())

    return fitted(lines, characters)


def _about_attempt(attempt: Attempt, cap: int) -> dict[str, object]:
    one_of_each = {episode.outcome: episode for episode in reversed(attempt.episodes)}
    return {
        "wrapper": clip("\n".join(map(_written, attempt.wrapper.layers)), cap),
        "reason": attempt.reason,
        "rollouts": [as_played(episode, cap) for episode in one_of_each.values()],
    }


def _written(layer: Layer) -> str:
    """A layer in the form that the model writes."""
    if isinstance(layer, Stage):
        lines = (str(a) if a.name == "do" else json.dumps({"name": a.name, "args": a.args}) for a in layer.actions)
        content = "\n".join(lines)
    elif isinstance(layer, Chain):
        content = _label(layer.env, layer.task_id)
    elif layer.use:
        return f"<ready>{Action(layer.use, layer.args or {})}</ready>"
    else:
        content = layer.source
    return f"<{layer.kind}>\n{content}\n</{layer.kind}>"


def _label(env: str | None, task_id: str) -> str:
    return f"{task_id} of {env}" if env else task_id


def _read_ladder(said: str, brief: Brief) -> list[Wrapper] | None:
    candidates = [_read_layers(text, brief) for text in [each for _, each in tagged(said, "rung")] or [said]]
    if not any(candidates):
        if "<skip" in said.lower():
            return None
        raise FormatError("Your reply held no complete <stage>, <contract>, <ready> or <chain>.")
    tried = [attempt.wrapper.layers for attempt in brief.attempts]
    if not (candidates := [layers for layers in candidates if layers and layers not in tried]):
        raise FormatError("That wrapper has been tried already. Change it.")
    measure = next((_code(content) for _, content in tagged(said, "measure")[::-1]), None)
    if brief.weakness and not measure:
        raise FormatError("Your reply held no <measure>...</measure>.")
    weakness = brief.weakness or last_tagged(said, "weakness") or (brief.cluster.name if brief.cluster else "")
    about = {"task_id": brief.task.id, "weakness": weakness, "expected": last_tagged(said, "expected")}
    try:
        return [Wrapper.model_validate(about | {"layers": layers, "measure": measure}) for layers in candidates]
    except ValidationError as error:
        raise FormatError(explain(error)) from error


def _read_layers(said: str, brief: Brief) -> list[Layer]:
    written = ((kind, _code(content)) for kind, content in tagged(said, "stage", "contract", "ready", "chain"))
    try:
        return [_read_layer(kind, content, brief) for kind, content in written if content]
    except ValidationError as error:
        raise FormatError(explain(error)) from error


def _read_layer(kind: str, content: str, brief: Brief) -> Layer:
    if kind == "stage":
        lines = filter(None, map(str.strip, content.splitlines()))
        return Stage(actions=[actions.from_text(line, brief.tools) for line in lines])
    if kind == "contract":
        return Contract(code=content)
    if kind == "ready":
        if not (call := Action.parse(content)):
            raise FormatError('Write a ready contract as name(argument="JSON text", other=2).')
        return Contract(use=call.name, args=call.args)
    for link in brief.chainable:
        if content == _label(link.env, link.task.id):
            return Chain(task_id=link.task.id, env=link.env)
    raise FormatError("A chain must hold what stands before the colon of one of the listed tasks, and nothing else.")


def _code(content: str) -> str:
    return textwrap.dedent(_FENCE.sub("", content)).strip()


def _required(said: str, tag: str) -> str:
    if content := last_tagged(said, tag).strip(". "):
        return content
    raise FormatError(f"Your reply held no <{tag}>...</{tag}>.")
