"""Find out what there was to read along a win."""

from collections import defaultdict

from envrig.agents.offline.commands import moves_of, parse
from envrig.core import Action, Episode, Replayer

_MAX_FORMS, _MAX_OF_A_FORM = 20, 30


def harmless_replies(win: Episode, replayer: Replayer) -> dict[str, str]:
    """The replies to commands that change neither what is listed nor the win. It takes a replay for each form."""
    moves, path = moves_of(win), [step.env_action for step in win.steps if step.env_action]
    first_listed_at: defaultdict[str, dict[str, int]] = defaultdict(dict)
    taken = {move.command.text for move in moves}
    for at, move in enumerate(moves):
        for text in sorted(move.before - taken):
            first_listed_at[parse(text).form].setdefault(text, at)
    replies: dict[str, str] = {}
    for probes in list(first_listed_at.values())[:_MAX_FORMS]:
        actions: list[Action] = []
        for at, action in enumerate(path):
            due = [text for text, first in list(probes.items())[:_MAX_OF_A_FORM] if first == at]
            actions += [*map(replayer.action_for, due), action]
        if steps := replayer.wins(win, actions):
            probed = [m for m in moves_of(Episode("", "", 0, steps[0], tuple(steps[1:]))) if m.command.text in probes]
            replies |= {move.command.text: move.text for move in probed if move.before == move.after}
    return replies
