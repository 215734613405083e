"""Errors that a user can act on, and the wording they share."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pydantic import ValidationError


class EnvrigError(Exception):
    """A fault in the input or the set-up. The message names the cause and the fix."""


class LayerError(EnvrigError):
    """A layer's code did not load, raised, passed a limit or returned something that it may not."""


class ModelError(EnvrigError):
    """One model call failed, and others may still work. It is `passing` if this one might too, later."""

    def __init__(self, message: str, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


def suggest(wrong: str, known: Iterable[str]) -> str:
    names = sorted(known)
    close = difflib.get_close_matches(wrong, names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names) or '(none)'}."


def explain(error: ValidationError) -> str:
    """Each problem that pydantic found, with its place."""
    problems = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        shows_value = place and problem["type"] != "extra_forbidden" and not isinstance(problem["input"], dict)
        got = f" (got {problem['input']!r:.60})" if shows_value else ""
        problems.append(f"{place + ': ' if place else ''}{problem['msg'].removeprefix('Value error, ')}{got}")
    return "; ".join(problems)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with one message and no traceback, where the fault is not a bug of ours."""
    try:
        yield
    except (EnvrigError, OSError) as error:
        sys.exit(f"envrig: {error}")
    except KeyboardInterrupt:
        print("envrig: interrupted. Finished work is kept; run again to resume.", file=sys.stderr)
        sys.exit(130)
