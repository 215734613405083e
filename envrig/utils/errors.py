"""Errors that a user can act on, and the wording they share."""

import difflib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from envrig.utils.masking import masked

if TYPE_CHECKING:
    from pydantic import ValidationError


class EnvrigError(Exception):
    """A fault in the input or the set-up. The message names the cause and the fix."""


class LayerError(EnvrigError):
    """A layer's code did not load, raised, passed a limit or returned something that it may not."""


class SandboxError(EnvrigError):
    """The sandbox itself failed: it was killed, could not start or got no time. The code in it may well be sound."""


class UnavailableError(EnvrigError):
    """Something that the agent's actions need is not set up. Tasks can still be listed, and perhaps graded."""


class DiskFullError(UnavailableError):
    """A disk has no room for the agent's work or its grading, and the agent did not fill it."""


class ModelError(EnvrigError):
    """One model call failed, and others may still work. It is `retryable` if this one might too, later."""

    def __init__(self, message: str, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class PromptRejectedError(ModelError):
    """The server refused this one prompt, and the caller may adapt. `reason` is too_long or filtered."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the server did not take the prompt: {reason.replace('_', ' ')}.")
        self.reason = reason


def suggest(wrong: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(wrong, names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names) or '(none)'}."


def explain(error: "ValidationError") -> str:
    """Each problem that pydantic found, with its place."""
    problems = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        shows_value = place and problem["type"] != "extra_forbidden" and not isinstance(problem["input"], dict)
        got = f" (got {problem['input']!r:.60})" if shows_value else ""
        problems.append(f"{place + ': ' if place else ''}{problem['msg'].removeprefix('Value error, ')}{got}")
    return "; ".join(problems)


def format_exception() -> str:
    """The exception being handled: our own by its message, and any other with its traceback."""
    error = sys.exception()
    if error is None or isinstance(error, EnvrigError):
        return masked(str(error))
    described = traceback.TracebackException.from_exception(error)
    described.stack = from_users_code(described.stack)
    return masked("".join(described.format()))


def from_users_code(stack: traceback.StackSummary) -> traceback.StackSummary:
    """Without the frames that only led from our runner to the user's code, if it got that far."""
    ours = tuple(str(Path(__file__).parents[1] / package) for package in ("core", "runner"))
    last_of_ours = max((at for at, frame in enumerate(stack[:-1]) if frame.filename.startswith(ours)), default=-1)
    return (
        stack
        if stack and stack[-1].filename.startswith(ours)
        else traceback.StackSummary.from_list(stack[last_of_ours + 1 :])
    )


def error_summary(fault: str) -> str:
    """One line of a fault that may hold a traceback."""
    lines = fault.strip().splitlines()
    return (lines[-1] if "Traceback (most recent call last):" in lines[0] else lines[0])[:300]


def require_extra(extra: str, wanted_by: str, module: str | None = None) -> None:
    if not importlib.util.find_spec(module or extra):
        raise EnvrigError(f"{wanted_by} needs the {extra} extra. In envrig's folder, run: pip install -e '.[{extra}]'")


def require_plain_address(url: str, param: str, example: str) -> str:
    """Never a ValueError, whose report would show the value, and so perhaps a password."""
    if not re.fullmatch(r"https?://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?(/[^\s?#@]*)?", str(url)):
        raise EnvrigError(f"{param} must look like {example}, with no key, password or query in it.")
    return url


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one message and no traceback, where the fault is not a bug of ours."""
    try:
        yield
    except (EnvrigError, OSError) as error:
        sys.exit(masked(f"envrig: {error}"))
    except KeyboardInterrupt:
        print("envrig: interrupted. Finished work is kept; run again to resume.", file=sys.stderr)
        sys.exit(130)
