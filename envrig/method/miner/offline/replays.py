"""What replays show of a win: which steps it needed, and what there was to read along it."""

from collections import defaultdict
from collections.abc import Iterator

from envrig.agents.offline.commands import content_words, env_actions, mentions, moves_of, parse, things_in
from envrig.core import Action, Episode, Replayer

_MAX_FORMS, _MAX_OF_A_FORM = 20, 30


def shrink(win: Episode, replayer: Replayer) -> Episode | None:
    """The shortest form found that still wins on the bare environment, or None if the win does not replay."""
    best = replayer.wins(win, env_actions(step for step in win.steps if step.part == 0))
    if best is None:
        return None
    tried: set[tuple[str, ...]] = set()
    shrinking = True
    spare = min(_MAX_FORMS, replayer.left // 3)  # for `harmless_replies`
    while shrinking:
        shrinking = False
        for shorter in _cuts(env_actions(best), content_words(win.goal)):
            if replayer.left <= spare:
                break
            key = tuple(map(str, shorter))
            if key not in tried and (steps := replayer.wins(win, shorter)):
                best, shrinking = steps, True
                break
            tried.add(key)
    return Episode(win.task_id, win.goal, win.seed, best[0], tuple(best[1:]), win.verdict, id=win.id)


def _cuts(actions: list[Action], goal: frozenset[str]) -> Iterator[list[Action]]:
    """Shorter paths, the largest cuts first."""
    commands = [parse(str(action)) for action in actions]
    related = things_in(command for command in commands if any(mentions(goal, kind) for kind in command.kinds))
    shares_thing = [not related.isdisjoint(command.things) for command in commands]
    # A step may serve only to make the next one possible.
    for keep in (shares_thing, [any(shares_thing[at : at + 2]) for at in range(len(actions))]):
        if not all(keep):
            yield [action for action, kept in zip(actions, keep, strict=True) if kept]
    size = len(actions) // 2
    while size >= 1:
        for start in range(0, len(actions) - size + 1, max(1, size // 2)):
            yield actions[:start] + actions[start + size :]
        size = size // 2 if size > 6 else size - 1
    for thing in dict.fromkeys(thing for command in commands for thing in command.things):
        yield [action for action, command in zip(actions, commands, strict=True) if thing not in command.things]


def harmless_replies(win: Episode, replayer: Replayer) -> list[dict[str, str]]:
    """Before each step, the news in the replies to commands that change neither what is listed nor the win.

    It takes a replay for each form. A command that names no thing asks how matters stand, so it is tried at each step.
    """
    moves, path = moves_of(win), env_actions(win.steps)
    due: defaultdict[str, list[tuple[int, str]]] = defaultdict(list)
    tried = (taken := {move.command.text for move in moves}).copy()
    for at, move in enumerate(moves):
        for command in map(parse, sorted(set(move.before) - taken)):
            if not (command.things and command.text in tried):
                due[command.form].append((at, command.text))
                tried.add(command.text)
    replies: list[dict[str, str]] = [{} for _ in moves]
    for probes in list(due.values())[:_MAX_FORMS]:
        actions: list[Action] = []
        for at, action in enumerate(path):
            actions += [*(replayer.action_for(text) for when, text in probes[:_MAX_OF_A_FORM] if when == at), action]
        if not (steps := replayer.wins(win, actions)):
            continue
        at, last = 0, dict[str, str]()
        for move in moves_of(Episode("", "", opening=steps[0], steps=tuple(steps[1:]))):
            if (text := move.command.text) in taken:
                at += 1
            elif move.had_no_effect and last.get(text) != move.reply:
                replies[at][text] = last[text] = move.reply
    return replies
