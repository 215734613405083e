"""Cut a win down to the steps that it needed."""

from collections.abc import Iterator, Sequence

from envrig.agents.offline.commands import content_words, names, parse
from envrig.core import Action, Episode, Replayer, Step


def shrink(win: Episode, replayer: Replayer) -> Episode | None:
    """The shortest form found that still wins on the bare environment, or None if the win does not replay."""
    best = replayer.wins(win, [step.env_action for step in win.steps if step.env_action and step.part == 0])
    if best is None:
        return None
    tried: set[tuple[str, ...]] = set()
    shrinking = True
    while shrinking and not replayer.exhausted:
        shrinking = False
        for shorter in _cuts(_actions(best), content_words(win.goal)):
            key = tuple(map(str, shorter))
            if key not in tried and (steps := replayer.wins(win, shorter)):
                best, shrinking = steps, True
                break
            tried.add(key)
    return Episode(win.task_id, win.goal, win.seed, best[0], tuple(best[1:]), win.verdict, id=win.id)


def _actions(steps: Sequence[Step]) -> list[Action]:
    return [step.env_action for step in steps if step.env_action]


def _cuts(actions: list[Action], goal: frozenset[str]) -> Iterator[list[Action]]:
    """Shorter paths, the boldest first."""
    commands = [parse(str(action)) for action in actions]
    on_goal = [any(names(goal, kind) for kind in command.kinds) for command in commands]
    related = {thing for command, kept in zip(commands, on_goal, strict=True) if kept for thing in command.things}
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
