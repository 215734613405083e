"""Say how a failure went wrong, from how the list of commands changed along it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from envrig.core.records import Episode
from envrig.offline.commands import Move, content_words, moves_of, names, parse, words
from envrig.roles import Diagnosis

# How far the agent got. Every failure has exactly one of these.
LOST, IGNORED, UNDID, UNFINISHED = "lost", "ignored", "undid", "unfinished"
# Where its steps went. Each is a finding if it took a tenth of them.
IDLE, DISTRACTED, REPEATED = "idle", "distracted", "repeated"
# No fault: the forms that uncover things, which no wrapper should block.
SEARCHES = "searches"

_STALLS = {
    LOST: ("never finds what the goal names", "The search never turned up the thing that the goal names."),
    IGNORED: ("passes over what the goal names", "The thing that the goal names was in reach, and was left alone."),
    UNDID: ("undoes its own progress", "It got hold of the right thing and then undid that in the wrong place ({})."),
    UNFINISHED: ("leaves a step out", "It handled the right thing, but a required step was missing or out of order."),
}
_WASTES = {
    IDLE: ("idles", "Many steps went on commands that changed nothing ({})."),
    DISTRACTED: ("handles the wrong things", "It kept fiddling with unrelated things ({})."),
    REPEATED: ("goes in circles", "It went in circles, repeating earlier commands ({})."),
}


def diagnose(failure: Episode, peers: Sequence[Episode]) -> Diagnosis:
    goal = content_words(failure.goal)
    moves = moves_of(failure)
    searches = {move.command.form for peer in peers for move in _discoveries(peer)}
    stall, stall_forms = _stall(moves, goal, searches)
    wasted = _wasted(moves, goal, searches)
    findings = {stall: stall_forms, SEARCHES: sorted(searches)}
    findings |= {waste: sorted(set(forms)) for waste, forms in wasted.items() if len(forms) * 10 >= len(moves) > 0}

    label, description = _STALLS[stall][0], _STALLS[stall][1].format(_verbs(stall_forms))
    worst = max(wasted, key=lambda waste: len(wasted[waste]))
    if worst in findings:
        label += f" and {_WASTES[worst][0]}"
        description += " " + _WASTES[worst][1].format(_verbs(wasted[worst]))
    return Diagnosis(label, description, findings)


def on_goal(move: Move, goal: frozenset[str]) -> bool:
    return any(names(goal, kind) for kind in move.command.kinds[:1])


def _discoveries(episode: Episode) -> Iterator[Move]:
    """Moves after which a thing could be acted on that had never been mentioned."""
    assert episode.opening and episode.opening.env_observation
    moves = moves_of(episode)
    told = f" {' '.join(words(episode.opening.env_observation.text))} "
    known = {thing for move in moves[:1] for text in move.before for thing in parse(text).things}
    for move in moves:
        things = {thing for command in move.opened for thing in command.things}
        if any(f" {thing} " not in told for thing in things - known):
            yield move
        known |= things
        told += f"{' '.join(words(move.text))} "


def _stall(moves: Sequence[Move], goal: frozenset[str], searches: set[str]) -> tuple[str, list[str]]:
    at_start = {kind for move in moves[:1] for text in move.before for kind in parse(text).kinds}
    uncovered = {kind for move in moves for command in move.opened for kind in command.kinds[:1]} - at_start
    # Where nothing had to be uncovered, all that the goal names is the right thing.
    targets = {kind for kind in (uncovered if searches else at_start) if names(goal, kind)}
    if not targets:
        return LOST if searches else UNFINISHED, []
    handled = [move for move in moves if not targets.isdisjoint(move.command.kinds[:1])]
    if not handled:
        return IGNORED, []
    first_form = {move.command.things[0]: move.command.form for move in reversed(handled)}
    undoing = {
        move.command.form
        for move in handled
        if not all(names(goal, kind) for kind in move.command.kinds)
        and move.command.form != first_form[thing := move.command.things[0]]
        and any((again.form, again.things[:1]) == (first_form[thing], (thing,)) for again in move.opened)
    }
    return (UNDID, sorted(undoing)) if undoing else (UNFINISHED, [])


def _wasted(moves: Sequence[Move], goal: frozenset[str], searches: set[str]) -> dict[str, list[str]]:
    """The form of each wasted step, by the kind of waste."""
    wasted: dict[str, list[str]] = {IDLE: [], DISTRACTED: [], REPEATED: []}
    done = set()
    for move in moves:
        if not on_goal(move, goal) and move.command.form not in searches:
            wasted[IDLE if move.before == move.after else DISTRACTED].append(move.command.form)
        elif move.command.text in done:
            wasted[REPEATED].append(move.command.form)
        done.add(move.command.text)
    return wasted


def _verbs(forms: Sequence[str]) -> str:
    commonest = Counter(form.partition(" ")[0] for form in forms).most_common(2)
    return ", ".join(sorted(verb for verb, _ in commonest))
