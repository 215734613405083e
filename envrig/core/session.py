"""One episode, as the agent meets it."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from envrig.core.calls import Ask, Reply, Request
from envrig.core.interface import Action, Observation, Tool
from envrig.core.plain import require_plain
from envrig.core.records import Ending
from envrig.core.skill import Skill, skills_prompt
from envrig.core.supervision import Clock, EpisodeOver
from envrig.core.wrapped import WrappedEnvironment

OVER = "The episode is over. Call no more tools."
_Result = TypeVar("_Result")
Recall = Callable[[str], Sequence[Skill]]


class Session:
    """All that an agent gets. It enforces the limits, and offers no way to the verifier.

    Attributes:
        observation: The latest thing that the agent was shown.
        skills: The skills retrieved for this task, most relevant first. What a user says may add to them.
        seed: The source for all of the agent's randomness.
        hand_overs: How often a Chain has gone on to another task.
        fault: What the environment or a layer raised, which ended the episode.
    """

    def __init__(
        self,
        env: WrappedEnvironment,
        max_steps: int,
        skills: Sequence[Skill],
        seed: int,
        ask: Ask | None,
        clock: Clock,
        recall: Recall | None = None,
    ) -> None:
        assert env.opening is not None
        self.observation = _own_copy(env.opening.observation)
        self.skills = skills
        self.seed = seed
        self._ask = ask
        self._env = env
        self._clock = clock
        self._playing = env.playing
        self.hand_overs = 0
        self._steps_left = max_steps
        self._turn = 0
        self.fault: BaseException | None = None
        self._recall, self._heard = recall, ""
        if self.has_user:
            self._hear_user()

    @property
    def goal(self) -> str:
        """What the agent is asked to do now."""
        return self._playing.goal

    @property
    def instructions(self) -> str:
        """The operator's policy, which belongs in a system prompt. It may be empty."""
        return self._clock.relay(partial(self._guarded, lambda: self._env.instructions))

    @property
    def skills_prompt(self) -> str:
        """The skills as one block for a prompt, as `Bank.prompt` gives it in a service. Empty if there are none."""
        return skills_prompt(self.skills)

    @property
    def has_user(self) -> bool:
        """Whether `Action.say(text)` speaks to someone, who also has the first word."""
        return self._env.has_user

    @property
    def tools(self) -> list[Tool]:
        """What the agent can call now."""
        return self._clock.relay(partial(self._guarded, self._env.tools))

    @property
    def done(self) -> bool:
        """The task has ended, or the steps or the time are used up."""
        return self.ending is not None or self.fault is not None

    @property
    def out_of_time(self) -> bool:
        return self._clock.out_of_time

    def step(self, action: Action | str) -> Observation:
        """Take one action, or one of the listed commands, as a turn of its own."""
        return self.step_all([action])[0]

    def step_all(self, actions: Sequence[Action | str], message: str = "", reasoning: str = "") -> list[Observation]:
        """Take the actions of one reply in order, a step each, until the episode ends.

        `message` is the reply's other text and `reasoning` the model's thinking. Both are only recorded.
        """
        if not actions:
            raise ValueError("step_all needs at least one action")
        return self._clock.relay(partial(self._take, list(map(_own_action, actions)), message, reasoning))

    def call(self, name: str, args: Mapping[str, Any]) -> str:
        """A step with text for an answer, as a framework's tool wants it. The last answer says that it is the last."""
        text = self.step(Action(name, dict(args))).as_text()
        return f"{text}\n\n{OVER}" if self.done else text

    def report_tokens(self, prompt: int, completion: int = 0) -> None:
        """Add the tokens of a call that took no envrig.Model, so that the budget and the control count them."""
        if min(prompt, completion) < 0:
            raise ValueError(f"token counts cannot be negative: {prompt}, {completion}")
        reported = Reply(prompt_tokens=int(prompt), completion_tokens=int(completion))
        if self._ask:
            self._clock.relay(partial(self._ask, Request("agent", {}, reported=reported)))

    @property
    def ending(self) -> Ending | None:
        """Why the episode is over, if it is."""
        if self.observation.done:
            return "done"
        return "steps" if self._steps_left <= 0 else "time" if self.out_of_time else None

    def _take(self, actions: Sequence[Action | str], message: str, reasoning: str) -> list[Observation]:
        if self.done:
            raise EpisodeOver
        observations = []
        for action in actions:
            speech = action.speech if isinstance(action, Action) and self.has_user else None
            self.observation = _own_copy(self._guarded(partial(self._env.step, action)))
            written: dict[str, Any] = {
                "message": str(speech or message or "") or None,
                "reasoning": str(reasoning or "") or None,
            }
            self._env.steps[-1] = replace(self._env.steps[-1], turn=self._turn, **written)
            message = reasoning = ""
            self.hand_overs += self._env.playing is not self._playing
            self._playing = self._env.playing
            self._steps_left -= 1
            observations.append(self.observation)
            if speech is not None and not self.done:
                self._hear_user()
            if self.done:
                break
        self._turn += 1
        return observations

    def _hear_user(self) -> None:
        if self._recall:
            self._heard += f"{self.observation.text}\n"
            self.skills = [*self.skills, *self._recall(self._heard)]

    def _guarded(self, work: Callable[[], _Result]) -> _Result:
        """An environment's fault must not pass for the agent's, whatever the agent does with it."""
        try:
            return work()
        except KeyboardInterrupt:
            raise
        except BaseException as fault:
            self.fault = fault
            raise EpisodeOver from fault


def _own_copy(observation: Observation) -> Observation:
    """An agent that edits what it was shown must not edit the record."""
    return replace(observation, actions=copy(observation.actions), data=deepcopy(observation.data))


def _own_action(action: object) -> Action | str:
    if isinstance(action, str):
        return action
    if not (isinstance(action, Action) and isinstance(action.name, str) and isinstance(action.args, dict)):
        raise TypeError(f"an action is envrig.Action(name, args) or a listed command, not {action!r:.80}")
    require_plain(action.args, "an action's args")
    return deepcopy(action)


class Agent(Protocol):
    """Anything that plays an episode. It owns its loop, and may give up by returning."""

    def play(self, session: Session) -> None:
        """Act until `session.done`."""
