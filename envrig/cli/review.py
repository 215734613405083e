"""`envrig review` at a prompt."""

import sys
from collections.abc import Callable, Sequence

from envrig.experiment.commands.review import evidence_for, record
from envrig.method.rows import WrapperRow
from envrig.utils.masking import masked
from envrig.utils.texts import printable


def go_through(rows: Sequence[WrapperRow], ask: Callable[[], str] | None) -> None:
    """Show each. With `ask`, each decision is kept as soon as it is made."""
    for number, row in enumerate(rows, 1):
        print(
            printable(f"=== {number} of {len(rows)}: {row.wrapper_id} ===\n{masked(evidence_for(row))}\n"), flush=True
        )
        answer = ask() if ask else "s"
        if answer.startswith("q"):
            return
        if answer[:1] in ("a", "r"):
            record([row] * (answer[0] == "a"), [row] * (answer[0] == "r"), answer.partition(" ")[2].strip())


def prompt() -> str:
    while True:
        print("[a]pprove, [r]eject, [s]kip or [q]uit, then a note if you like: ", end="", file=sys.stderr, flush=True)
        word, _, note = (sys.stdin.readline() or "q").strip().partition(" ")
        if word.lower() in ("a", "approve", "r", "reject", "s", "skip", "q", "quit"):
            return f"{word[0].lower()} {note}"
