"""The native engine against the official one, state by state."""

import importlib.util
import random
from collections import Counter

import pytest

from envrig import Action, make

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("alfworld"), reason="needs the official engine: the alfworld extra"
    ),
]

TYPES = [
    "look_at_obj",
    "pick_heat",
    *(
        pytest.param(name, marks=pytest.mark.full)
        for name in ("pick_and_place_simple", "pick_clean", "pick_cool", "pick_two")
    ),
]
WALK = 35


def random_walk(env, task):
    """Picks a verb and then a command, so that rare verbs get played. One step in twenty is in capitals."""
    rng = random.Random(task.id)
    seen, walk, used = env.reset(task.id), [], Counter()
    for _ in range(WALK):
        verbs = sorted({command.split()[0] for command in seen.actions})
        [verb] = rng.choices(verbs, [1 if verb == "go" else 2 / (1 + used[verb]) ** 2 for verb in verbs])
        used[verb] += 1
        command = rng.choice([command for command in seen.actions if command.split()[0] == verb])
        walk.append(command.upper() if rng.random() < 0.05 else command)
        seen = env.step(Action.do(walk[-1]))
    return walk


def winning_path(env, task):
    """Finds a win by trying each place for each step of the task's type, and adds a step after it."""
    _, thing, _, target, _ = task.id.split("/")[1].lower().split("-")
    places = [command for command in env.reset(task.id).actions if command.startswith("go to")]
    take, put = (f"take {thing} ", ""), (("move", "put"), f" {target} ")
    middle = [(verb, "") for verb in ("clean", "heat", "cool") if f"pick_{verb}" in task.id]
    steps = [take, ("use", "")] if "look_at" in task.id else [take, *middle, put] * (1 + ("pick_two" in task.id))

    def after(path):
        seen = env.reset(task.id)
        for command in path:
            seen = env.step(Action.do(command))
        return seen

    def extend(path, steps):
        if not steps:
            return path if after(path).done else None
        for place in places:
            way = [*path, place, place.replace("go to", "open")]
            for command in after(way).actions:
                fits = command.startswith(steps[0][0]) and steps[0][1] in command
                if fits and (found := extend([*way, command], steps[1:])):
                    return found
        return None

    return [*extend([], steps), "look"]


def assert_agree(native, official, tasks):
    for task in tasks:
        for path in (random_walk(native, task), winning_path(native, task)):
            assert native.reset(task.id) == official.reset(task.id), task.id
            for command in path:
                action = Action.do(command)
                assert native.step(action) == official.step(action), (task.id, command)
                assert (native.verdict(), native.state()) == (official.verdict(), official.state()), (task.id, command)
        assert official.verdict().success


@pytest.mark.parametrize("task_type", TYPES)
def test_current_games(real_games, task_type, full):
    native, official = (make("alfworld", data=real_games, engine=engine) for engine in ("native", "official"))
    tasks = [task for task in native.tasks() if task_type in task.id]
    assert_agree(native, official, random.Random(0).sample(tasks, 10 if full else 1))


def test_games_of_the_earlier_release(older_games, full):
    native, official = (make("alfworld", data=older_games, engine=engine) for engine in ("native", "official"))
    assert len(native.tasks()) >= 6
    assert_agree(native, official, native.tasks()[: 6 if full else 2])
