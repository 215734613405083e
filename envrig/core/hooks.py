"""A Contract's three hooks, called in the sandbox, with what they return checked."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError

from envrig.core.interface import Action, Observation
from envrig.core.plain import require_shallow
from envrig.core.sandbox import Sandbox
from envrig.utils.errors import LayerError, explain
from envrig.utils.texts import encodable

HOOKS = ("filter_action", "modify_transition", "filter_observation")
MAX_ADDED_CHARACTERS = 100_000


class _Returned(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _ReturnedAction(_Returned):
    name: str
    args: dict[str, JsonValue] = {}


class _ReturnedBlock(_Returned):
    block: str


class _ReturnedObservation(_Returned):
    text: str
    actions: list[str] | None = None
    data: dict[str, JsonValue] | None = None
    error: str | None = None


_Shape = TypeVar("_Shape", bound=_Returned)
State = dict[str, Any]


class Hooks:
    """One Contract for one episode, or one conversation of a Guard. A hook that it does not define changes nothing.

    `before_step` and `after_step` hold the order of the hooks.
    """

    def __init__(self, name: str, code: str, seed: int, state: Callable[[], State]) -> None:
        self._name = name
        self._state = state
        self.sandbox = Sandbox(name, code, seed, HOOKS)

    def before_step(self, action: Action, listed: list[str] | None = None) -> Action | Observation:
        """The action to pass inward. Or, if it is blocked, the observation that answers it, and no `after_step`."""
        passed = self.filter_action(action)
        if isinstance(passed, str):
            return self.filter_observation(Observation(passed, listed, error=passed))
        return passed

    def after_step(self, passed: Action, observation: Observation) -> Observation:
        """What to pass outward, given the observation that answered the action from `before_step`."""
        return self.filter_observation(self.modify_transition(passed, observation))

    def filter_action(self, action: Action) -> Action | str:
        """The action to pass inward, or the message that blocks it."""
        if "filter_action" not in self.sandbox.defined:
            return action
        returned = self._call("filter_action", plain_action(action))
        if isinstance(returned, dict) and "block" in returned:
            return self._checked("filter_action", _ReturnedBlock, returned).block
        checked = self._checked("filter_action", _ReturnedAction, returned)
        passed = Action(checked.name, checked.args)
        return action if passed == encodable(action) else passed

    def modify_transition(self, action: Action, observation: Observation) -> Observation:
        return self._rewrite("modify_transition", observation, plain_action(action))

    def filter_observation(self, observation: Observation) -> Observation:
        return self._rewrite("filter_observation", observation)

    def close(self) -> None:
        self.sandbox.close()

    def _rewrite(self, hook: str, observation: Observation, *leading: Any) -> Observation:
        if hook not in self.sandbox.defined:
            return observation
        given = {key: getattr(observation, key) for key in _ReturnedObservation.model_fields}
        checked = self._checked(hook, _ReturnedObservation, self._call(hook, *leading, given))
        shown, returned = encodable(given), checked.model_dump(exclude_unset=True)
        return replace(observation, **{key: value for key, value in returned.items() if value != shown[key]})

    def _call(self, hook: str, *given: Any) -> Any:
        returned = self.sandbox.call(hook, *encodable((*given, self._state())))
        require_shallow(returned, f"{self._name}: what {hook} returned", LayerError)
        if (size := len(repr(returned))) > MAX_ADDED_CHARACTERS and size > len(repr(given)) + MAX_ADDED_CHARACTERS:
            raise LayerError(f"{self._name}: {hook} added more than {MAX_ADDED_CHARACTERS:,} characters.")
        return returned

    def _checked(self, hook: str, shape: type[_Shape], returned: Any) -> _Shape:
        keys = ", ".join(shape.model_fields)
        problem = f"got {returned!r:.80}"
        if isinstance(returned, dict):
            try:
                return shape.model_validate(returned)
            except ValidationError as error:
                problem = explain(error)
        raise LayerError(f"{self._name}: {hook} must return a dict of plain data with the keys {keys}: {problem}")


def plain_action(action: Action) -> dict[str, Any]:
    return {"name": action.name, "args": action.args}
