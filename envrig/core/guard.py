"""A wrapper's Contracts around the tool calls of a live agent."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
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
class _Passage:
    """One call on its way in: the Contracts that let it by, each with the action that it passed on."""

    action: Action
    args: dict[str, Any]
    passed: list[tuple[Hooks, Action]] = field(default_factory=list)
    blocked: Observation | None = None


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
        self._open = ExitStack()
        self._fault: LayerError | SandboxError | None = None
        self.reset()

    def reset(self) -> None:
        """Forget what the Contracts remember, for a new conversation."""
        with self._lock:
            self._fault = None
            with self._while_sound():
                retried(self._open_contracts)

    def call(self, name: str, args: Mapping[str, Any], run: Callable[[str, dict[str, Any]], Any]) -> Any:
        """Guard one call. `run(name, args)` carries it out, unless it is blocked. An altered result is text."""
        if not isinstance(args, Mapping):
            raise EnvrigError(f"the arguments of {name} must be a dict. If they are JSON text, pass json.loads(text).")
        passage = self._inward(name, args)
        with self._telling_of_faults(passage):
            result = None if passage.blocked else run(passage.action.name, passage.args)
        return self._outward(passage, result)

    def tool(self, function: Function) -> Function:
        """Guard a function, plain or async. It keeps its name, signature and docstring, for a framework to read."""
        name, signature = function.__name__, inspect.signature(function)
        if any(each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in signature.parameters.values()):
            raise EnvrigError(
                f"cannot guard {name}(): a Contract knows arguments by name, and some of these have none."
            )
        self._tools[name] = function

        def named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
            """With the defaults and in one order, so that a pattern sees a call however it was written."""
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            further = next((each.name for each in signature.parameters.values() if each.kind == each.VAR_KEYWORD), "")
            extra = dict(sorted(bound.arguments.pop(further, {}).items()))
            return bound.arguments | extra

        def plain(*args: Any, **kwargs: Any) -> Any:
            return self.call(name, named(args, kwargs), self._run_tool)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            passage = self._inward(name, named(args, kwargs))
            with self._telling_of_faults(passage):
                result = None if passage.blocked else self._run_tool(passage.action.name, passage.args)
                result = await result if inspect.isawaitable(result) else result
            return self._outward(passage, result)

        return cast(Function, functools.wraps(function)(awaiting if inspect.iscoroutinefunction(function) else plain))

    def close(self) -> None:
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_contracts(self) -> None:
        self.close()
        self._outermost_first = [
            self._open.enter_context(closing(Hooks(name, code, 0, self._state)))
            for name, code in reversed(self._code.items())
        ]

    @contextmanager
    def _while_sound(self) -> Iterator[None]:
        """A broken Contract that only rewrites answers would otherwise let each further call run before it raises."""
        with self._lock:
            if self._fault:
                raise self._fault
            try:
                yield
            except (LayerError, SandboxError) as fault:
                self._fault = fault
                raise

    def _run_tool(self, name: str, args: dict[str, Any]) -> Any:
        if name not in self._tools:
            raise LayerError(f"a Contract rewrote a call to '{name}', which this Guard does not guard.")
        return self._tools[name](**args)

    def _inward(self, name: str, args: Mapping[str, Any]) -> _Passage:
        shown = to_jsonable_python(args, fallback=lambda value: type(value).__name__, bytes_mode="base64")
        passage = _Passage(Action(name, shown), dict(args))
        with self._while_sound():
            for hooks in self._outermost_first:
                allowed = hooks.before_step(passage.action)
                if isinstance(allowed, Observation):
                    passage.blocked = allowed
                    break
                passage.action = allowed
                passage.passed.append((hooks, allowed))
        # An argument that no Contract changed stays the object that it was.
        passage.args = {k: args[k] if (k, v) in shown.items() else v for k, v in passage.action.args.items()}
        return passage

    def _outward(self, passage: _Passage, result: Any) -> Any:
        text = result if isinstance(result, str) else to_json(result, fallback=str, bytes_mode="base64").decode()
        seen = self._answered(
            passage, passage.blocked or Observation(text, error=text if looks_like_error(text) else None)
        )
        return result if seen.text == text and not passage.blocked else seen.text

    def _answered(self, passage: _Passage, seen: Observation) -> Observation:
        with self._while_sound():
            for hooks, action in reversed(passage.passed):
                seen = hooks.after_step(action, seen)
        return seen

    @contextmanager
    def _telling_of_faults(self, passage: _Passage) -> Iterator[None]:
        """A call that raised may have done part of its work."""
        try:
            yield
        except Exception as fault:
            self._answered(passage, Observation(repr(fault), error=repr(fault)))
            raise
