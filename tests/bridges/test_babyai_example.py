"""The example of BabyAI."""

import pytest
from babyai import BabyAi

import envrig

UNLOCKING = "go key, pick key, go door, open door"


@pytest.mark.parametrize(
    ("level", "way"),
    [
        ("KeyInBox", "go box, open box, pick key, go door, open door"),
        ("UnlockPickupDist", f"{UNLOCKING}, drop key, go yellow ball, pick ball, go box, drop ball, go box, pick box"),
    ],
)
def test_commands_move_the_real_grid_and_its_own_verifier_decides(level, way):
    env = BabyAi()
    seen = env.reset(f"{level}/0")
    for verb, thing in (step.split(" ", 1) for step in way.split(", ")):
        assert not env.verdict().success
        seen = env.step(envrig.Action.do(next(a for a in seen.actions if a.startswith(verb) and a.endswith(thing))))
    assert seen.done and env.verdict().success


def test_a_locked_door_stays_shut_and_every_episode_replays():
    env = BabyAi()
    door = next(each for each in env.reset("KeyInBox/0").actions if each.endswith("door"))
    env.step(envrig.Action.do(door))
    assert "the locked" in env.step(envrig.Action.do(door.replace("go to", "open"))).text
    assert env.reset("KeyInBox/0") == BabyAi().reset("KeyInBox/0")
