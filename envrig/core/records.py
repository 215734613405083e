"""What is kept of an episode."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from envrig.core.interface import Action, Observation, Tool, Verdict
from envrig.utils.masking import Secrets, has_mask
from envrig.utils.texts import encodable

Outcome = Literal["success", "failure", "error", "unknown"]
Ending = Literal["done", "steps", "time", "gave_up"]


@dataclass(frozen=True, slots=True)
class Step:
    """Both sides of one step. An episode's opening is a step with no action on either side.

    Attributes:
        action: What the agent sent. None where a Stage acted.
        env_action: What the environment got. None where a Contract blocked the action.
        env_observation: What the environment said. None where it got nothing.
        altered: What the layers made of that, if they changed it.
        changed_by: The layers that made a difference, as `kind:position`, innermost being 0.
        part: Which task of a Chain was being played, from 0.
        turn: Which of the agent's replies held the action, from 0.
        message: What the agent wrote beside the action, or what it said to the user.
        reasoning: What its model thought first, as far as the provider shows that.
    """

    action: Action | None = None
    env_action: Action | None = None
    env_observation: Observation | None = None
    altered: Observation | None = None
    changed_by: tuple[str, ...] = ()
    part: int = 0
    turn: int | None = None
    message: str | None = None
    reasoning: str | None = None

    @property
    def observation(self) -> Observation:
        """What came out of the layers, and so what the agent saw after its action."""
        observation = self.altered or self.env_observation
        assert observation is not None
        return observation


@dataclass(frozen=True, slots=True)
class Episode:
    """One attempt at a task. It has a verdict or an error, never both.

    Attributes:
        ending: Why it stopped: the task ended, the steps or the time ran out, or the agent returned.
        late_error: What the agent raised after the end, perhaps before it could report its tokens.
        layer_fault: The error was a layer's own, so another try would end the same way.
        calls: The journal's keys for the model calls that it used.
        tokens: What those calls took, but for the check of key and model.
        instructions: The operator's policy.
        tools: What the agent could call at the start.
        recalled: The ids of the skills that the conversation brought up, beyond those of the start.
        weakness: What its wrapper drilled. Only a miner gets this.
        cost: The sum of its replies' `cost`, if each has one.
    """

    task_id: str
    goal: str
    seed: int = 0
    opening: Step | None = None
    steps: tuple[Step, ...] = ()
    verdict: Verdict | None = None
    error: str | None = None
    layer_fault: bool = False
    seconds: float = 0.0
    id: str = ""
    calls: tuple[str, ...] = ()
    tokens: int = 0
    ending: Ending | None = None
    late_error: str | None = None
    instructions: str = ""
    tools: tuple[Tool, ...] = ()
    recalled: tuple[str, ...] = ()
    weakness: str = ""
    cost: float | None = None

    @property
    def outcome(self) -> Outcome:
        if self.verdict is None:
            return "error" if self.error else "unknown"
        return "success" if self.verdict.success else "failure"

    @property
    def won(self) -> bool:
        return self.outcome == "success"

    @property
    def parts_won(self) -> list[bool]:
        """Whether each task passed: one entry, or more under a Chain."""
        return [part.success for part in self.verdict.parts or [self.verdict]] if self.verdict else []

    @property
    def won_first_task(self) -> bool:
        return any(self.parts_won[:1])

    @property
    def graded(self) -> bool:
        return self.verdict is not None

    @property
    def is_wrapped(self) -> bool:
        """Whether a layer made any difference to it."""
        return any(step and step.changed_by for step in (self.opening, *self.steps))

    @property
    def own_steps(self) -> list[Step]:
        """The steps that the agent took itself, blocked ones included."""
        return [step for step in self.steps if step.action is not None]


def masked_episode(episode: Episode) -> Episode:
    """As it is stored, and as the designer and the miner get it."""
    episode = encodable(episode)
    said = [step.env_observation for step in (episode.opening, *episode.steps) if step]
    hidden = Secrets(episode.goal, said, episode).hide(episode)
    if hidden.verdict and episode.verdict and "prediction" in (details := episode.verdict.details):
        # Another harness grades it, so what merely looks like a key, as in a patch of some test, has to stay.
        prediction = Secrets(details["prediction"], by_context=False).hide(details["prediction"])
        return replace(
            hidden, verdict=replace(hidden.verdict, details=hidden.verdict.details | {"prediction": prediction})
        )
    return hidden


def unmasked(action: Action, goal: str, said: Sequence[Observation]) -> Action:
    """An action from a stored episode, with the secrets back in it that the goal or the environment has shown again."""
    return Secrets(goal, said).restore(action) if has_mask(action.args) else action
