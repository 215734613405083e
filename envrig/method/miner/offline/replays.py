"""What replays show of a win: which steps it needed, and what there was to read along it."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

from envrig.agents.offline.commands import Command, content_words, env_actions, mentions, moves_of, parse, things_in
from envrig.core import Action, Episode, Replayer, Step

_MAX_FORMS, _MAX_OF_A_FORM = 20, 30


def shrink(win: Episode, replayer: Replayer) -> Episode | None:
    """The shortest form found that still wins on the bare environment, or None if the win does not replay."""
    best = replayer.wins(win, env_actions(step for step in win.steps if step.part == 0))
    if best is None:
        return None
    shrinker = _Shrinker(win, replayer, best)
    shrinker.run()
    opening, *steps = shrinker.best
    return Episode(win.task_id, win.goal, win.seed, opening, tuple(steps), win.verdict, id=win.id)


class _Shrinker:
    """Tries shorter paths, the likeliest and largest cuts first, and keeps each that still wins."""

    def __init__(self, win: Episode, replayer: Replayer, best: list[Step]) -> None:
        self._win, self._replayer, self.best = win, replayer, best
        self._tried: set[tuple[str, ...]] = set()
        self._spare = min(_MAX_FORMS, replayer.left // 3)  # for `harmless_replies`

    def run(self) -> None:
        before = None
        while before is not self.best:
            before = self.best
            self._keep_what_concerns_the_goal()
            for form in dict.fromkeys(command.form for command in self._commands):
                self._keep([command.form != form for command in self._commands])
            for thing in dict.fromkeys(thing for command in self._commands for thing in command.things):
                self._keep([thing not in command.things for command in self._commands])
            size = len(self._commands) // 2
            while size >= 1:
                self._cut_runs_of(size)
                size = min(size // 2 if size > 6 else size - 1, len(self._commands) // 2)

    @property
    def _commands(self) -> list[Command]:
        return [parse(str(action)) for action in env_actions(self.best)]

    def _keep_what_concerns_the_goal(self) -> None:
        goal, commands = content_words(self._win.goal), self._commands
        related = things_in(command for command in commands if any(mentions(goal, kind) for kind in command.kinds))
        shares_thing = [not related.isdisjoint(command.things) for command in commands]
        if not self._keep(shares_thing):  # a step may serve only to make the next one possible
            self._keep([any(shares_thing[at : at + 2]) for at in range(len(commands))])

    def _cut_runs_of(self, size: int) -> None:
        start = 0
        while start + size <= (count := len(self.best) - 1):
            if not self._keep([not start <= at < start + size for at in range(count)]):
                start += max(1, size // 2)

    def _keep(self, kept: Sequence[bool]) -> bool:
        shorter = list(compress(env_actions(self.best), kept))
        if all(kept) or (key := tuple(map(str, shorter))) in self._tried or self._replayer.left <= self._spare:
            return False
        self._tried.add(key)
        self.best = (steps := self._replayer.wins(self._win, shorter)) or self.best
        return bool(steps)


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
