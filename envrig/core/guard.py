"""A wrapper's Contracts around the tool calls of a live agent."""

import ast
import functools
import inspect
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, cast

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from envrig.core.hooks import Hooks, State
from envrig.core.interface import Action, Observation
from envrig.core.layers import Contract, Wrapper
from envrig.core.sandbox import retried
from envrig.core.tool_results import looks_like_error
from envrig.utils.errors import EnvrigError, LayerError, SandboxError
from envrig.utils.identity import digest

Function = TypeVar("Function", bound=Callable[..., Any])
_MAX_SAVED_CHARACTERS = 20_000_000
_RUNNING = threading.BoundedSemaphore(8)  # each Contract that is running holds a process


class _Saved(BaseModel):
    """Each memory is a Python literal, since JSON would change its sets, tuples and keys."""

    version: Literal[1] = 1
    contracts: str
    memories: list[str]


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
        wrapper: A wrapper, its file, or a folder of such files, which then all apply.
        state: Gives the plain data that the Contracts get as `state`.
        memory: What `save` returned, to go on with that conversation.
        allow_harder: Take a Contract that only makes a task harder, such as `fail_once`, to test an agent with.
    """

    def __init__(
        self,
        wrapper: Wrapper | str | PathLike[str],
        state: Callable[[], State] = dict,
        *,
        memory: str | bytes | None = None,
        allow_harder: bool = False,
    ) -> None:
        if not isinstance(wrapper, Wrapper | str | PathLike):
            raise EnvrigError("a Guard takes a Wrapper or its file, as in Guard(Wrapper(layers=[contract])).")
        self._contracts = dict(_contracts_in(wrapper, allow_harder))
        if not self._contracts:
            raise EnvrigError("the wrapper has no Contract, so there is nothing to guard with.")
        self._state = state
        self._tools: dict[str, Callable[..., Any]] = {}
        self._lock = threading.RLock()
        self._outermost_first: list[Hooks] = []
        self._error: LayerError | SandboxError | None = None
        self.reset(memory)

    def reset(self, memory: str | bytes | None = None) -> None:
        """Start a new conversation, or go on with the one for which `save` returned this memory."""
        memories = [] if memory is None else self._parsed(memory)
        with self._lock:
            self._error = None
            with self._running_contracts():
                retried(self._open_contracts)
                for hooks, remembered in zip(self._outermost_first, memories, strict=False):
                    hooks.sandbox.write_memory(remembered)

    def save(self) -> str:
        """What the Contracts have in `memory`, as JSON text. It may quote the conversation, and unlocks calls."""
        with self._running_contracts():
            memories = [repr(hooks.sandbox.read_memory()) for hooks in self._outermost_first]
        try:
            list(map(ast.literal_eval, memories))
        except (ValueError, SyntaxError) as error:
            raise EnvrigError("a Contract's memory holds more than plain data, and cannot be saved.") from error
        return _Saved(contracts=self._version, memories=memories).model_dump_json()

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
        """Forget the conversation. A Guard holds no process between calls, so it need not be closed."""
        with self._lock:
            self._outermost_first, self._error = [], SandboxError("this Guard is closed. Call reset() to use it again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _version(self) -> str:
        """A reworded message must not cost every open conversation its memory."""
        return digest([re.sub(r"(?m)^MESSAGE = .*", "", each.source) for each in self._contracts.values()])

    def _parsed(self, memory: str | bytes) -> list[Any]:
        try:
            if len(memory) > _MAX_SAVED_CHARACTERS:
                raise ValueError("too long")
            saved = _Saved.model_validate_json(memory)
            pairs = zip(saved.memories, self._contracts, strict=saved.contracts == self._version)
            memories = [dict(ast.literal_eval(text)) for text, _ in pairs]
        except (ValueError, TypeError, SyntaxError, RecursionError) as error:
            raise EnvrigError("memory must be the text that Guard.save() of this envrig returned.") from error
        if saved.contracts != self._version:
            raise EnvrigError("this memory was saved under other Contracts. Use those, or start without it.")
        return memories

    def _open_contracts(self) -> None:
        self._outermost_first = []
        for name, contract in reversed(self._contracts.items()):
            self._outermost_first.append(hooks := Hooks(name, contract.source, 0, self._state))
            hooks.sandbox.pause()

    def _run_tool(self, name: str, args: dict[str, Any]) -> Any:
        if name not in self._tools:
            raise LayerError(f"a Contract rewrote a call to '{name}', which this Guard does not guard.")
        return self._tools[name](**args)

    @contextmanager
    def _guarded(self, name: str, args: Mapping[str, Any]) -> Iterator[_Call]:
        """Passes a call inward through the Contracts, and after the `with` block passes its result outward."""
        shown = to_jsonable_python(args, fallback=lambda value: type(value).__name__, bytes_mode="base64")
        action, blocked, passed = Action(name, shown), None, []
        with self._running_contracts():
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
        with self._running_contracts():
            for hooks, action in reversed(passed):
                observation = hooks.after_step(action, observation)
        return observation

    @contextmanager
    def _running_contracts(self) -> Iterator[None]:
        """A broken Contract that only rewrites answers would otherwise let each further call run before it raises."""
        with self._lock, _RUNNING:
            if self._error:
                raise self._error
            try:
                try:
                    yield
                finally:
                    for hooks in self._outermost_first:
                        hooks.sandbox.pause()
            except (LayerError, SandboxError) as error:
                self._error = error
                raise


def _contracts_in(given: Wrapper | str | PathLike[str], allow_harder: bool) -> Iterator[tuple[str, Contract]]:
    if isinstance(given, Wrapper) or not Path(given).is_dir():
        wrappers = {"": given if isinstance(given, Wrapper) else Wrapper.load(given)}
    else:
        wrappers = {f"{file.name}, ": Wrapper.load(file) for file in sorted(Path(given).glob("[!.]*.json"))}
    for place, wrapper in wrappers.items():
        for at, layer in enumerate(wrapper.layers):
            if not isinstance(layer, Contract):
                continue
            if only_hinders(layer, wrapper) and not allow_harder:
                raise EnvrigError(
                    f"{place}contract:{at} ({layer.use or 'code'}) only makes a task harder, and would hinder real "
                    "calls. Take your guards from `envrig export guards`, or pass allow_harder=True to test an agent."
                )
            yield f"{place}contract:{at}", layer


def only_hinders(contract: Contract, wrapper: Wrapper) -> bool:
    """To hide, shorten or limit may be an operator's own wish, but in one task's wrapper it is a drill."""
    is_drill = bool(wrapper.task_id and contract.use and not contract.is_rule)
    return wrapper.harder or is_drill or contract.use == "fail_once"


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    """With the defaults and in one order, so that a pattern sees a call however it was written."""
    bound.apply_defaults()
    keywords = next((each.name for each in bound.signature.parameters.values() if each.kind == each.VAR_KEYWORD), "")
    extra = dict(sorted(bound.arguments.pop(keywords, {}).items()))
    return bound.arguments | extra


def _as_observation(result: Any) -> Observation:
    text = result if isinstance(result, str) else to_json(result, fallback=str, bytes_mode="base64").decode()
    return Observation(text, error=text if looks_like_error(text) else None)
