"""A Contract that keeps the agent from the steps with which it has lost a task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from envrig.core import Action, Contract, Episode
from envrig.core.library import with_constants
from envrig.method.search.archive import actions_of, path_of


@dataclass
class DeadEnds:
    """One task's losing steps, and those that a win has taken too, which are spared."""

    losses: dict[str, list[list[str]]] = field(default_factory=dict)
    needed: set[str] = field(default_factory=set)

    def add(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            path, actions = path_of(episode), actions_of(episode)
            if episode.won_first_task:
                self.spare(actions)
            elif path and path[-1].env_observation and path[-1].env_observation.done:
                self.losses.setdefault(_numbered(actions)[-1], []).append(sorted(set(map(str, actions[:-1]))))

    def spare(self, win: Sequence[Action]) -> None:
        self.needed.update(_numbered(win))

    def contracts(self, start: Sequence[Action]) -> list[Contract]:
        """For a rollout that begins after `start`."""
        losses = {step: before for step, before in self.losses.items() if step not in self.needed}
        return [Contract(code=with_constants(_CODE, losses=losses, start=list(map(str, start))))] if losses else []


def _numbered(actions: Sequence[Action]) -> list[str]:
    commands = list(map(str, actions))
    return [f"{commands[:at].count(command)} {command}" for at, command in enumerate(commands)]


# LOSSES has each losing command, after how often it had been used before, with all that came before it each time.
_CODE = """
done = {}
listed = []
for command in START:
    done[command] = done.get(command, 0) + 1


def losses_by(command):
    return LOSSES.get(f"{done.get(command, 0)} {command}", [])


def refused(command):
    losses = losses_by(command)
    if not losses:
        return False
    # It may only have come too early. So it gets another try once all else has had one, if that was anything new.
    if any(other not in done and not losses_by(other) for other in listed):
        return True
    return any(all(other in before for other in done) for before in losses)


def filter_action(action, state, memory):
    command = command_of(action)
    if refused(command):
        return {"block": "That cannot be done now."}
    done[command] = done.get(command, 0) + 1
    return action


def filter_observation(observation, state, memory):
    if not observation["actions"]:
        return observation
    listed.clear()
    listed.extend(observation["actions"])
    return {"text": observation["text"], "actions": [each for each in listed if not refused(each)] or listed}
"""
