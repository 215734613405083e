"""Layer code runs here: in Monty, an interpreter in another process that has no files, network or variables."""

import atexit
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

import psutil
from pydantic_monty import Monty, MontyCrashedError, MontyError, MontyRuntimeError, MontySyntaxError, ResourceLimits

from envrig.utils.errors import LayerError, SandboxError

_LIMITS: ResourceLimits = {"max_feed_duration_secs": 1.0, "max_memory": 32 << 20, "max_recursion_depth": 100}
_FROZEN_CLOCK = datetime(2025, 1, 1, tzinfo=UTC)

# Monty's generator expressions are lists, which its own next() refuses.
_PRELUDE = """
import json as _json
_memory = {}
_builtin_next = next
def next(items, *default):
    return _builtin_next(iter(items), *default)
def command_of(action):
    args = action["args"]
    if action["name"] == "do" and list(args) == ["text"]:
        return str(args["text"])
    return action["name"] + "(" + ", ".join(k + "=" + _json.dumps(args[k], ensure_ascii=False) for k in args) + ")"
"""
_FIND = "try:\n    {0}\n    _found = True\nexcept NameError:\n    _found = False\n_found"
# Code that stays just under the limit on every call would still hold up a run.
_SECONDS_AT_FIRST, _SECONDS_PER_CALL = 5.0, 0.1

# The limits count the processor's time, so that a busy machine is not held against the code. This one is the clock's.
_SECONDS_TO_ANSWER = 60
_HAS_CPU_CLOCK = sys.platform == "linux"
_TRIES = 3
_Result = TypeVar("_Result")


@cache
def _pool() -> Monty:
    # Every live Contract holds a process; the default cap, one per core, would deadlock a deep stack.
    pool = Monty(
        request_timeout=_SECONDS_TO_ANSWER, max_processes=1024, execution_clock="cpu" if _HAS_CPU_CLOCK else "wall"
    ).__enter__()
    atexit.register(pool.__exit__, None, None, None)
    return pool


@contextmanager
def _sandbox_errors(name: str) -> Iterator[None]:
    """Turns what is not the code's doing into a SandboxError. So a MontyError that gets past is the code's own."""
    try:
        yield
    except (MontyError, RuntimeError, OSError, psutil.Error) as error:
        if _is_caused_by_the_code(error):
            raise
        raise SandboxError(f"the sandbox of {name} failed, through no fault of its code: {error}") from error


def _is_caused_by_the_code(error: Exception) -> bool:
    if isinstance(error, MontyCrashedError):
        return error.timed_out and "CPU allowance" in str(error)  # stuck in one long operation, such as a search
    if isinstance(error, MontyRuntimeError):
        return bool(error.traceback()) or not str(error).startswith("UnicodeEncodeError")  # or it never got its input
    return isinstance(error, MontySyntaxError)


def retried(work: Callable[[], _Result]) -> _Result:
    """For work that opens its own sandbox and changes nothing, and so can simply be done again."""
    for _ in range(_TRIES - 1):
        with suppress(SandboxError):
            return work()
    return work()


def evaluate(expression: str, names: dict[str, Any]) -> Any:
    """The value of an expression over plain data. If the expression fails, it raises ValueError."""

    def value() -> Any:
        with _sandbox_errors("a rule"), _pool().checkout(limits=_LIMITS, os_policy={"sleep": "zero"}) as session:
            return session.feed_run(expression, inputs=names, print_callback=lambda stream, text: None)

    try:
        return retried(value)
    except MontyError as error:
        raise ValueError(str(error)) from error


class Sandbox:
    """One piece of code and its memory, for one episode. It must define at least one of `functions`.

    If the code fails it raises LayerError, and if the sandbox does, SandboxError. Every later call raises it again.
    """

    def __init__(self, name: str, code: str, seed: int, functions: Sequence[str]) -> None:
        self._name, self._seed = name, seed
        self._error: LayerError | SandboxError | None = None
        self._snapshot: bytes | None = None
        self._seconds_allowed = _SECONDS_AT_FIRST
        self._open()
        self._run("loading", _PRELUDE)
        self._run("loading", code + "\nNone")
        self.defined = frozenset(each for each in functions if self._run("loading", _FIND.format(each)))
        unused = [each for each in _never_called(code) if each not in functions]
        if unused or not self.defined:
            self.close()
            problem = f"'{unused[0]}' is no hook, and nothing calls it" if unused else "it defines no hook"
            raise LayerError(f"{name}: {problem}. The hooks are {', '.join(functions)}.")

    def call(self, function: str, *arguments: Any, with_memory: bool = True) -> Any:
        """Call a function with copies of plain data, and the episode's memory last."""
        return self._run(function, f"{function}(*_given{', _memory' * with_memory})", {"_given": list(arguments)})

    def read_memory(self) -> Any:
        return self._run("saving its memory", "_memory")

    def write_memory(self, memory: Any) -> None:
        self._run("loading its memory", "_memory = _given\nNone", {"_given": memory})

    def pause(self) -> None:
        """Keep a snapshot, and leave the process to other code until the next call."""
        if not (self._error or self._snapshot):
            with closing(self), _sandbox_errors(self._name):
                self._snapshot = self._session.dump()
                self._seconds_allowed -= self._cpu_seconds() - self._used_before

    def close(self) -> None:
        self._exit.close()

    def _open(self) -> None:
        self._opened = time.monotonic()
        with _sandbox_errors(self._name), ExitStack() as opening:
            self._session = opening.enter_context(
                _pool().checkout(
                    script_name="contract.py",
                    limits=_LIMITS,
                    os_policy={"sleep": "zero", "random_start": {"seed": self._seed}, "datetime": _FROZEN_CLOCK},
                )
            )
            if self._snapshot:
                self._session.load_session(self._snapshot)
            self._process = psutil.Process(self._session.worker_pid)
            self._used_before = self._cpu_seconds()  # the process has served other code
            self._exit, self._snapshot = opening.pop_all(), None

    def _run(self, doing: str, code: str, inputs: dict[str, Any] | None = None) -> Any:
        if self._error:
            raise self._error
        try:
            if self._snapshot:
                self._open()
            with _sandbox_errors(self._name):
                result = self._session.feed_run(code, inputs=inputs, print_callback=lambda stream, text: None)
                self._seconds_allowed += _SECONDS_PER_CALL
                too_slow = self._is_too_slow()
        except MontyError as error:
            detail = error.display() if isinstance(error, MontyRuntimeError | MontySyntaxError) else str(error)
            raise self._failed(doing, detail) from error
        except SandboxError as error:
            self.close()
            self._error = error
            raise
        if too_slow:
            raise self._failed(doing, f"its calls take more than {_SECONDS_PER_CALL} s on average")
        return result

    def _is_too_slow(self) -> bool:
        """The clock is asked first, since that is cheaper and never shows less."""
        allowed = self._seconds_allowed
        return time.monotonic() - self._opened > allowed and self._cpu_seconds() - self._used_before > allowed

    def _cpu_seconds(self) -> float:
        times = self._process.cpu_times()
        return float(times.user + times.system)

    def _failed(self, doing: str, detail: str) -> LayerError:
        self.close()
        self._error = LayerError(f"{self._name} failed in {doing}: {detail[-2000:]}")
        return self._error


def _never_called(code: str) -> list[str]:
    """The top-level functions whose name appears only where they are defined."""
    uncommented = re.sub(r"(?m)(^|\s)# .*", "", code)
    defined = re.findall(r"^def (\w+)", code, re.MULTILINE)
    return [name for name in defined if len(re.findall(rf"\b{name}\b", uncommented)) == 1]
