"""A wrapper and a measure for a weakness that the user has named in the environment's own verbs."""

import re

from envrig.agents.offline.commands import first_listed, moves_of, words
from envrig.core import Contract, Wrapper
from envrig.core.library import with_constants
from envrig.method.designer.offline.contracts import starting_with
from envrig.method.protocols import Brief

_OUT_OF_ORDER = """import re

def measure(steps):
    for step in steps:
        if re.search(FIRST, command_of(step["action"])):
            return False
        if re.search(THEN, command_of(step["action"])):
            return True
    return False
"""
_USES = """import re

def measure(steps):
    return len([step for step in steps if re.search(PATTERN, command_of(step["action"]))])
"""
_REPEATS = """
def measure(steps):
    return len(steps) - len({command_of(step["action"]) for step in steps})
"""


def drill_for(brief: Brief) -> Wrapper | None:
    verbs = {tool.name for tool in brief.tools if tool.name != "do"}
    verbs |= {command.verb for command in first_listed(brief.baseline[0])}
    verbs |= {command.verb for move in moves_of(*brief.baseline) for command in (move.command, *move.enabled)}
    clauses = re.split(r"\b(?:without|before)\b", brief.weakness.lower(), maxsplit=1)
    done, *skipped = (_verb_in(clause, verbs) for clause in clauses)
    if done and skipped and skipped[0]:
        patterns = {"first": starting_with(skipped[0]), "then": starting_with(done)}
        contract = Contract(use="require_before", args={**patterns, "message": f"You have to {skipped[0]} first."})
        measure = with_constants(_OUT_OF_ORDER, **patterns)
    elif re.search(r"\brepe[at]", brief.weakness.lower()):
        contract, measure = Contract(use="forbid_repeats"), _REPEATS
    elif done and not skipped:
        contract = Contract(use="block", args={"pattern": starting_with(done)})
        measure = with_constants(_USES, pattern=starting_with(done))
    else:
        return None
    expected = "The agent does without it, and still wins."
    return Wrapper(
        task_id=brief.task.id, weakness=brief.weakness, expected=expected, layers=[contract], measure=measure
    )


def _verb_in(phrase: str, verbs: set[str]) -> str | None:
    """`scrolling` stands for scroll_down, and `verifies` for verify."""
    for word in words(phrase):
        for verb in sorted(verbs, key=lambda verb: (len(verb), verb)):
            stem = re.sub(r"(?<=\w\w)[ey]$", "", verb.split("_")[0].lower())
            inflected = rf"{re.escape(stem)}(?:{re.escape(stem[-1:])})?[eiy]?(?:|s|es|ed|ing)"
            if word == verb or re.fullmatch(inflected, word):
                return verb
    return None
