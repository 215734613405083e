"""A wrapper's Contracts around the tool calls of a live agent."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any, Self, TypeVar, cast

from pydantic_core import to_json, to_jsonable_python

from envrig.core.hooks import Hooks, State
from envrig.core.interface import Action, Observation
from envrig.core.layers import Contract, Wrapper
from envrig.core.sandbox import retried
from envrig.core.tool_results import looks_like_error
from envrig.utils.errors import EnvrigError, LayerError, SandboxError

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class _Call:
    """A call as the Contracts passed it on. Unless it is blocked, the caller runs it and sets `result`."""

    name: str
    args: dict[str, Any]
    is_blocked: bool
    result: Any = None


class Guard:
    """Applies a wrapper's Contracts, and leaves out its Stages and Chains. One Guard serves one conversation.

    A blocked call returns the Contract's message. A Contract that breaks raises LayerError, and one whose sandbox
    was killed raises SandboxError. After either, no call gets through until `reset`.

    Args:
        wrapper: A wrapper, or its file.
        state: Gives the plain data that the Contracts get as `state`.
    """

    def __init__(self, wrapper: Wrapper | str | PathLike[str], state: Callable[[], State] = dict) -> None:
        if not isinstance(wrapper, Wrapper | str | PathLike):
            raise EnvrigError("a Guard takes a Wrapper or its file, as in Guard(Wrapper(layers=[contract])).")
        layers = (wrapper if isinstance(wrapper, Wrapper) else Wrapper.load(wrapper)).layers
        self._code = {f"contract:{at}": each.source for at, each in enumerate(layers) if isinstance(each, Contract)}
        if not self._code:
            raise EnvrigError("the wrapper has no Contract, so there is nothing to guard with.")
        self._state = state
        self._tools: dict[str, Callable[..., Any]] = {}
        self._lock = threading.RLock()
        self._sandboxes = ExitStack()
        self._error: LayerError | SandboxError | None = None
        self.reset()

    def reset(self) -> None:
        """Forget what the Contracts remember, for a new conversation."""
        with self._lock:
            self._error = None
            with self._unless_broken():
                retried(self._open_contracts)

    def call(self, name: str, args: Mapping[str, Any], run: Callable[[str, dict[str, Any]], Any]) -> Any:
        """Guard one call. `run(name, args)` carries it out, unless it is blocked. An altered result is text."""
        if not isinstance(args, Mapping):
            raise EnvrigError(f"the arguments of {name} must be a dict. If they are JSON text, pass json.loads(text).")
        with self._guarded(name, args) as call:
            if not call.is_blocked:
                call.result = run(call.name, call.args)
        return call.result

    def tool(self, function: Function) -> Function:
        """Guard a function, plain or async. It keeps its name, signature and docstring, for a framework to read."""
        name, signature = function.__name__, inspect.signature(function)
        if any(each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in signature.parameters.values()):
            raise EnvrigError(
                f"cannot guard {name}(): a Contract knows arguments by name, and some of these have none."
            )
        self._tools[name] = function

        @functools.wraps(function)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            return self.call(name, _by_name(signature.bind(*args, **kwargs)), self._run_tool)

        @functools.wraps(function)
        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            with self._guarded(name, _by_name(signature.bind(*args, **kwargs))) as call:
                if not call.is_blocked:
                    result = self._run_tool(call.name, call.args)
                    call.result = await result if inspect.isawaitable(result) else result
            return call.result

        return cast(Function, guarded_async if inspect.iscoroutinefunction(function) else guarded)

    def close(self) -> None:
        self._sandboxes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_contracts(self) -> None:
        self.close()
        self._outermost_first = [
            self._sandboxes.enter_context(closing(Hooks(name, code, 0, self._state)))
            for name, code in reversed(self._code.items())
        ]

    def _run_tool(self, name: str, args: dict[str, Any]) -> Any:
        if name not in self._tools:
            raise LayerError(f"a Contract rewrote a call to '{name}', which this Guard does not guard.")
        return self._tools[name](**args)

    @contextmanager
    def _guarded(self, name: str, args: Mapping[str, Any]) -> Iterator[_Call]:
        """Passes a call inward through the Contracts, and after the `with` block passes its result outward."""
        shown = to_jsonable_python(args, fallback=lambda value: type(value).__name__, bytes_mode="base64")
        action, blocked, passed = Action(name, shown), None, []
        with self._unless_broken():
            for hooks in self._outermost_first:
                outcome = hooks.before_step(action)
                if isinstance(outcome, Observation):
                    blocked = outcome
                    break
                action = outcome
                passed.append((hooks, action))
        # An argument that no Contract changed stays the object that it was.
        own_args = {key: args[key] if (key, value) in shown.items() else value for key, value in action.args.items()}
        call = _Call(action.name, own_args, is_blocked=blocked is not None)
        try:
            yield call
        except Exception as error:  # the Contracts must learn of it, since the call may have done part of its work
            self._pass_outward(passed, Observation(repr(error), error=repr(error)))
            raise
        answer = blocked or _as_observation(call.result)
        text = self._pass_outward(passed, answer).text
        if blocked or text != answer.text:
            call.result = text

    def _pass_outward(self, passed: list[tuple[Hooks, Action]], observation: Observation) -> Observation:
        with self._unless_broken():
            for hooks, action in reversed(passed):
                observation = hooks.after_step(action, observation)
        return observation

    @contextmanager
    def _unless_broken(self) -> Iterator[None]:
        """A broken Contract that only rewrites answers would otherwise let each further call run before it raises."""
        with self._lock:
            if self._error:
                raise self._error
            try:
                yield
            except (LayerError, SandboxError) as error:
                self._error = error
                raise


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    """With the defaults and in one order, so that a pattern sees a call however it was written."""
    bound.apply_defaults()
    keywords = next((each.name for each in bound.signature.parameters.values() if each.kind == each.VAR_KEYWORD), "")
    extra = dict(sorted(bound.arguments.pop(keywords, {}).items()))
    return bound.arguments | extra


def _as_observation(result: Any) -> Observation:
    text = result if isinstance(result, str) else to_json(result, fallback=str, bytes_mode="base64").decode()
    return Observation(text, error=text if looks_like_error(text) else None)
