"""A log's conversation in plain terms, and the episode that it makes."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from envrig.core import Action, Ending, Episode, Observation, Step, Verdict
from envrig.core.tool_results import looks_like_error
from envrig.method.rows import EpisodeRow, episode_row
from envrig.utils.identity import digest
from envrig.utils.masking import masked, may_hold_secret

# How harnesses answer a reply of which they ran nothing.
REFUSED = re.compile(
    "Please always provide EXACTLY ONE action|Tool call error|Format error|The last command <command>"
    "|Previous response had parsing errors"
)
EXPECTED_ACTIONS = "expected_actions"  # a key of Verdict.details
_ROUNDING = 1e-6
_MAX_TURNS_OF_A_REPLY = 16
_MAX_WAITING = 100  # how many calls back a late result is looked for


@dataclass(slots=True)
class Call:
    """`failed` is None where the log does not mark it either way. A result `for_all` answers the whole turn."""

    action: Action
    id: str | None = None
    result: str | None = None
    failed: bool | None = None
    for_all: bool = False


class Request(NamedTuple):
    """Hashes of a conversation up to a reply: its last, and the latest of those that the request itself held."""

    end: int
    earlier_ends: list[int]


@dataclass(slots=True)
class Transcript:
    """One episode. Call `system`, `user`, `agent` and `result` in the order of the log.

    Attributes:
        task_id: The log's own id for the task.
        attempt: What tells two runs apart that said the same, such as the number of a trial.
        run_id: An id that no other run has. Without it, ids and times are looked for in the record.
        may_grow: Its log is written while it runs, so the longest copy with its `run_id` stands for all.
        fallback_task_id: The task's id by the file's name, where the log has none. It is no part of the episode's id.
        expected: The calls that the grader expected, where the log has them.
        reward: Gives the verdict, where the log has only this number.
        error: An error of the provider or the harness. It overrules a verdict.
        step_count: The number of steps, in a format where that is not the number of turns.
        turns_sent: In the record of one request to a model, how many of the turns were in the request.
        conversation: What all requests of its conversation have in common, besides their start.
    """

    task_id: object = None
    attempt: object = None
    run_id: str | None = None
    may_grow: bool = False
    fallback_task_id: str | None = None
    verdict: Verdict | None = None
    expected: list[Action] | None = None
    reward: float | None = None
    error: str | None = None
    ending: Ending | None = None
    step_count: int | None = None
    turns_sent: int | None = None
    conversation: object = None
    tokens: int = 0
    seconds: float = 0.0
    instructions: list[str] = field(default_factory=list)
    goal: list[str] = field(default_factory=list)
    turns: list[tuple[str, list[Call]]] = field(default_factory=list)
    _waiting: list[Call] = field(default_factory=list)

    def system(self, text: str) -> None:
        if self.turns:
            self._add_to_last(text, "System")
        else:
            self.instructions.append(text)

    def user(self, text: str) -> None:
        if not self.turns or not self.goal:
            self.goal.append(text)
        if self.turns:
            self._add_to_last(text, "User")

    def agent(self, prose: str, calls: list[Call], is_same_reply: bool = False) -> None:
        if is_same_reply and self.turns:
            self.turns[-1][1].extend(calls)
        else:
            self.turns.append((prose, calls or [Call(Action.say(prose), failed=False)]))
        self._waiting += calls

    def result(self, text: str, call_id: str | None = None, failed: bool | None = None) -> None:
        if not self.turns:
            self.system(text)
        elif call := self._unanswered(call_id):
            call.result, call.failed = text, call.failed if failed is None else failed
        else:
            self._add_to_last(text, "Tool")

    def _unanswered(self, call_id: str | None) -> Call | None:
        """The latest call with that id, since some servers reuse ids. Failing that, the last turn's next."""
        last = self.turns[-1][1]
        if last[0].id == call_id and last[0].result is None:  # the usual case, and quick
            return last[0]
        for call in chain(last, islice(reversed(self._waiting), _MAX_WAITING)) if call_id else ():
            if call.id == call_id and call.result is None:
                return call
        return next((call for call in last if call.result is None), None)

    def _add_to_last(self, text: str, speaker: str) -> None:
        call = self.turns[-1][1][-1]
        call.result = text if call.result is None else f"{call.result}\n\n{speaker}: {text}"

    def request(self) -> Request | None:
        if self.turns_sent is None:
            return None
        so_far = hash(to_json([self.conversation, self.instructions, self.goal]))
        ends = [so_far]
        for prose, calls in self.turns:
            ends.append(hash((so_far, prose, to_json([call.action for call in calls]))))
            so_far = hash((ends[-1], *(call.result for call in calls)))
        held = ends[: min(self.turns_sent + 1, len(self.turns))]
        return Request(ends[-1], held[::-1][:_MAX_TURNS_OF_A_REPLY])

    def row(self, source: str, success_at: float | None = None) -> EpisodeRow:
        steps = len(self.turns) if self.step_count is None else self.step_count
        return episode_row(self._episode(success_at), "import", steps=steps, source=source)

    def _episode(self, success_at: float | None) -> Episode:
        if abs(self.tokens) >= 2**63:
            raise ValueError("its count of tokens is too large to be true")
        if not (self.goal or self.error or any(prose or calls[0].action.speech is None for prose, calls in self.turns)):
            raise ValueError("it has no task, and no reply with any text or call")
        steps = tuple(
            Step(call.action, call.action, _observation(call), turn=turn, message=None if at else prose or None)
            for turn, (prose, calls) in enumerate(self.turns)
            for at, call in enumerate(_with_batch_result_last(calls) if calls[0].for_all else calls)
        )
        goal, instructions = "\n\n".join(self.goal), "\n\n".join(self.instructions)
        said = [(prose, [(c.action.name, c.action.args, c.result) for c in calls]) for prose, calls in self.turns]
        content = to_json([self.task_id, self.attempt, instructions, goal, said])
        verdict = None if self.error else self.verdict or by_reward(self.reward, success_at)
        if verdict and self.expected is not None:
            calls = [{"name": each.name, "args": each.args} for each in self.expected]
            verdict = replace(verdict, details=verdict.details | {EXPECTED_ACTIONS: calls})
        episode = Episode(
            task_id=self._task_id(goal),
            goal=goal,
            opening=Step(env_observation=Observation(instructions)) if instructions else None,
            steps=steps,
            verdict=verdict,
            error=self.error,
            seconds=self.seconds,
            id=hashlib.sha256(content).hexdigest()[:20],
            tokens=self.tokens,
            ending=None if self.error else self.ending,
        )
        # `content` has all other text of the episode, so most episodes need not be serialised again.
        has_more = self.error or self.fallback_task_id or self.expected
        return masked(episode) if has_more or may_hold_secret(content) else episode

    def _task_id(self, goal: str) -> str:
        if self.task_id is not None:
            return str(self.task_id)
        return self.fallback_task_id or f"task-{digest(goal)[:12]}"


def _with_batch_result_last(calls: list[Call]) -> list[Call]:
    """It came after all of them. It is moved only here, so that the episode keeps the id that release 0.1 gave it."""
    texts = filter(None, (call.result for call in calls))
    return [
        *(Call(call.action) for call in calls[:-1]),
        Call(calls[-1].action, None, "\n\n".join(texts), calls[0].failed),
    ]


def _observation(call: Call) -> Observation:
    text = call.result or ""
    failed = looks_like_error(text) if call.failed is None else call.failed
    return Observation(text, error=(text or "The call failed.") if failed else None)


def tool_call(name: str, arguments: Any, call_id: str | None = None) -> Call:
    """Servers give arguments as an object, as JSON in a string, or as a string that is no JSON."""
    parsed = {} if arguments is None or arguments == "" else arguments
    if isinstance(parsed, str):
        try:
            parsed = from_json(parsed, allow_inf_nan=False)
        except ValueError:
            parsed = None
    if not isinstance(parsed, dict):
        parsed = {"raw": arguments if isinstance(arguments, str) else to_json(arguments).decode()}
    return Call(Action(name, parsed), call_id)


def shell_call(command: str, call_id: str | None = None) -> Call:
    return Call(Action("bash", {"command": command}), call_id)


def text_of(content: Any) -> str:
    """Content that is a string, a list of parts, or any other JSON. An image or a file leaves only its kind."""
    match content:
        case str():
            return content
        case None:
            return ""
        case [*parts] if all(isinstance(part, dict) and "type" in part for part in parts):
            return "\n".join(filter(None, map(_text_of_part, parts)))
    return to_json(content).decode()


def _text_of_part(part: dict[str, Any]) -> str:
    for key in ("text", "refusal", "thinking", "reasoning", "content"):
        if isinstance(part.get(key), str):
            return "" if part.get("redacted") else str(part[key])
    kind = str(part["type"])
    return f"[{kind}]" if re.search("image|audio|video|file|document|blob|uri", kind) else to_json(part).decode()


def is_speech(step: Step) -> bool:
    """Whether it is a reply with no call in it. An ordinary tool `say` does not carry the reply's own text."""
    return step.action is not None and step.action.speech == (step.message or "")


def is_on_scale(reward: float) -> bool:
    return -_ROUNDING <= reward <= 1 + _ROUNDING


def by_reward(reward: float | None, success_at: float | None = None) -> Verdict | None:
    least = 1 if success_at is None else success_at
    return None if reward is None else Verdict(reward >= least - _ROUNDING, reward)
