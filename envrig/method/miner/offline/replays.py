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
    while shrinking and not replayer.exhausted:
        shrinking = False
        for shorter in _cuts(env_actions(best), content_words(win.goal)):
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


def harmless_replies(win: Episode, replayer: Replayer) -> dict[str, str]:
    """The replies to commands that change neither what is listed nor the win. It takes a replay for each form."""
    moves, path = moves_of(win), env_actions(win.steps)
    first_listed_at: defaultdict[str, dict[str, int]] = defaultdict(dict)
    taken = {move.command.text for move in moves}
    for at, move in enumerate(moves):
        for text in sorted(set(move.before) - taken):
            first_listed_at[parse(text).form].setdefault(text, at)
    replies: dict[str, str] = {}
    for probes in list(first_listed_at.values())[:_MAX_FORMS]:
        actions: list[Action] = []
        for at, action in enumerate(path):
            due = [text for text, first in list(probes.items())[:_MAX_OF_A_FORM] if first == at]
            actions += [*map(replayer.action_for, due), action]
        if steps := replayer.wins(win, actions):
            for move in moves_of(Episode("", "", opening=steps[0], steps=tuple(steps[1:]))):
                if move.command.text in probes and move.had_no_effect:
                    replies[move.command.text] = move.reply
    return replies
