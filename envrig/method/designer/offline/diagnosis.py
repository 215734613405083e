"""Say how a failure went wrong, from how the list of commands changed along it."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence

from envrig.agents.offline.commands import Move, content_words, discoveries, first_listed, mentions, moves_of, words
from envrig.core import Episode
from envrig.method.protocols import Diagnosis
from envrig.utils.identity import seed_from

# How far the agent got with the targets, which are the things that the goal wants handled.
LOST, IGNORED, PREMATURE, UNDID, UNFINISHED = "lost", "ignored", "premature", "undid", "unfinished"
# It ended the task, and lost.
FATAL = "fatal"
# Where its steps went. Each is a finding if it took a tenth of them.
IDLE, DISTRACTED, REPEATED = "idle", "distracted", "repeated"
# No flaws, but a remedy must know them: the verbs that uncover things, and those that were used on targets.
SEARCHES, HANDLED = "searches", "handled"

# In order of precedence: a failure is described by the first that it has.
_STALLS = {
    FATAL: ("ends the task wrongly", "It took a step that ended the task without a win ({})."),
    LOST: ("never finds what the goal names", "The search never turned up the thing that the goal names."),
    IGNORED: ("passes over what the goal names", "The thing that the goal names was in reach, and was left alone."),
    PREMATURE: ("finishes too early", "It took the final step ({}) while something else still had to be done."),
    UNDID: ("undoes its own progress", "It got hold of the right thing, then gave it up in the wrong place ({})."),
    UNFINISHED: ("stops halfway", "It began on the right thing, and ran out of steps before the end."),
}
_WASTES = {
    IDLE: ("idles", "Steps went on commands without effect ({})."),
    DISTRACTED: ("handles the wrong things", "Steps went on unrelated things ({})."),
    REPEATED: ("goes in circles", "Steps went on repeats ({})."),
}


def diagnose(failure: Episode, peers: Sequence[Episode]) -> Diagnosis:
    moves, targets = moves_of(failure), target_words(peers)
    searches = _verbs(discoveries(*peers))
    handled = [move for move in moves if on_target(move, targets)]
    wasted = _wasted(moves, targets, searches)
    findings = _stalls(moves, handled, targets, content_words(failure.goal))
    findings |= {FATAL: _verbs(moves[-1:])} if failure.ending == "done" else {}
    findings |= {waste: _verbs(steps) for waste, steps in wasted.items() if steps and len(steps) * 10 >= len(moves)}

    stall = next(stall for stall in _STALLS if stall in findings)
    label, description = _STALLS[stall][0], _STALLS[stall][1].format(", ".join(findings[stall]))
    worst = max(wasted, key=lambda waste: len(wasted[waste]))
    if worst in findings:
        [(verb, _)] = Counter(move.command.verb for move in wasted[worst]).most_common(1)
        label, description = f"{label} and {_WASTES[worst][0]}", f"{description} {_WASTES[worst][1].format(verb)}"
    return Diagnosis(label, description, findings | {SEARCHES: searches, HANDLED: _verbs(handled)})


def random_diagnosis(episodes: Sequence[Episode]) -> Diagnosis:
    """In place of a diagnosis: each finding at random, with some of the verbs that it could concern."""
    rng = random.Random(seed_from([each.id for each in episodes]))
    moves, targets = moves_of(*episodes), target_words(episodes)
    handled = _verbs(move for move in moves if on_target(move, targets))
    endings = _verbs(move for each in episodes if each.ending == "done" for move in moves_of(each)[-1:])
    possible = {LOST: [], REPEATED: [], DISTRACTED: _verbs(moves)} | ({FATAL: endings} if endings else {})
    possible |= {finding: rng.sample(handled, 1) for finding in (PREMATURE, UNDID) if handled}
    findings = {finding: verbs for finding, verbs in possible.items() if rng.random() < 0.5}
    return Diagnosis("", "", findings | {SEARCHES: _verbs(discoveries(*episodes)), HANDLED: handled})


def target_words(episodes: Sequence[Episode]) -> frozenset[str]:
    """The goal's words, less those for things that are there from the start if others have to be uncovered."""
    goal = content_words(episodes[0].goal)
    if not any(discoveries(*episodes)):
        return goal
    return goal.difference(word for command in first_listed(episodes[0]) for word in words(command.text))


def on_target(move: Move, targets: frozenset[str]) -> bool:
    return any(mentions(targets, kind) for kind in move.command.kinds[:1])


def _stalls(
    moves: Sequence[Move], handled: Sequence[Move], targets: frozenset[str], goal: frozenset[str]
) -> dict[str, list[str]]:
    if not handled:
        offered = {kind for move in moves for command in move.enabled for kind in command.kinds[:1]}
        return {IGNORED if targets == goal or any(mentions(targets, kind) for kind in offered) else LOST: []}
    first_form = {move.command.things[0]: move.command.form for move in reversed(handled)}
    stalls: dict[str, list[Move]] = {PREMATURE: [], UNDID: []}
    for move in handled:
        thing = move.command.things[0]
        # A move lets go of a thing if it makes the first thing done to it possible again.
        if move.enables(first_form[thing], thing) and move.command.form != first_form[thing]:
            stalls[PREMATURE if all(mentions(goal, kind) for kind in move.command.kinds) else UNDID].append(move)
    return {stall: _verbs(found) for stall, found in stalls.items() if found} or {UNFINISHED: []}


def _wasted(moves: Sequence[Move], targets: frozenset[str], searches: Sequence[str]) -> dict[str, list[Move]]:
    wasted: dict[str, list[Move]] = {IDLE: [], DISTRACTED: [], REPEATED: []}
    done = set()
    for move in moves:
        if not on_target(move, targets) and move.command.verb not in searches:
            wasted[IDLE if move.had_no_effect else DISTRACTED].append(move)
        elif move.command.text in done:
            wasted[REPEATED].append(move)
        done.add(move.command.text)
    return wasted


def _verbs(moves: Iterable[Move]) -> list[str]:
    return sorted({move.command.verb for move in moves})
