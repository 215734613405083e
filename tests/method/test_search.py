"""The objective `curriculum`, and the search that it runs."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Counting, InlineRunner, Scripted, make_objective

from envrig import Action, Contract, Environment, Observation, Stage, Task, Verdict, Wrapper, play, wrap
from envrig.core import TEXT_TOOL
from envrig.method.baseline import play_baseline
from envrig.method.context import minable
from envrig.method.control import play_control
from envrig.method.generate import first_proposals
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, RolloutConfig, graded_by_task
from envrig.method.rows import Round
from envrig.method.search.archive import Archive
from envrig.method.search.dead_ends import DeadEnds
from envrig.method.validate import validate_wrappers


class Corridor(Environment):
    """Five forks with three doors each. A wrong door loses. Nobody may ask for the way."""

    def tasks(self):
        return [Task(f"hall-{n}", f"cross hall {n}", "train") for n in range(6)]

    def tools(self):
        return [TEXT_TOOL]

    def reset(self, task_id, seed=0):
        self.way, self.fell = random.Random(task_id).choices("abc", k=5), False
        return self._seen()

    def step(self, action):
        self.fell = str(action) != self._doors()["abc".index(self.way.pop(0))]
        return self._seen()

    def verdict(self):
        return Verdict.of(not (self.way or self.fell))

    def solution(self):
        raise AssertionError("the search has read the solution")

    def _doors(self):
        return [f"fork{len(self.way)} {door}" for door in "abc"]

    def _seen(self):
        return Observation("A fork.", self._doors(), done=self.fell or not self.way)


def at_random(env, skills):
    rng = random.Random(env.seed)
    while not env.done:
        env.step(rng.choice(env.observation.actions))


def hasty(env, skills):
    """Submits unless it is stopped, and counts up otherwise."""
    while not env.done:
        if env.step("submit").error:
            env.step("up")


class Silent:
    """A designer with nothing to offer."""

    def diagnose(self, failure, peers, ask): ...
    def name(self, diagnoses, ask): ...
    def propose(self, brief, ask): ...


def searched(env, agent, tasks, first=lambda task: None, earlier=(), number=1, **params):
    runner, objective = InlineRunner(env), make_objective("curriculum", **params)
    arm = ArmAgent(RolloutConfig(Role("agent", f"{__name__}:{agent}"), 20, ""), Round(0, number), "reshaped")
    baseline = play_baseline(runner, arm, tasks, 1)
    jobs = first_proposals(Role("designer", f"{__name__}:Silent"), objective, arm.round, tasks, baseline, [], [], 20)
    ladders = [job.row_for(wrapper) for job in jobs if (wrapper := first(job.brief.task))]
    wrappers, rows = validate_wrappers(runner, arm, objective, 0, jobs, ladders, set(), graded_by_task(earlier))
    return wrappers, rows, lambda: play_control(runner, arm, tasks, baseline, len(rows))


def won(rows):
    return {row.task_id for row in rows if row.record.won}


def test_it_wins_what_the_control_cannot_with_no_designer_and_no_solution():
    env = Corridor()
    wrappers, rows, control = searched(env, "at_random", env.tasks(), search_rollouts=14)
    assert len(won(rows)) == 6 and len(won(control())) <= 1
    assert {each.origin for each in wrappers} == {"search"}
    assert sorted(each.task_id for each in wrappers if each.status == "accepted") == sorted(won(rows))
    assert len({row.episode_id for row in rows}) == len(rows)


def test_every_stage_is_the_start_of_a_rollout_that_was_charged():
    env = Corridor()
    wrappers, rows, _ = searched(env, "at_random", env.tasks()[:1], search_rollouts=14)
    baseline = play_baseline(
        InlineRunner(env),
        ArmAgent(RolloutConfig(Role("agent", f"{__name__}:at_random"), 20, ""), Round(0)),
        env.tasks()[:1],
        1,
    )
    paths = {row.wrapper_id: [step.env_action for step in row.record.steps] for row in (*rows, *baseline)}
    staged = [(each, each.layers[0].actions) for each in wrappers if isinstance(each.layers[0], Stage)]
    assert staged
    for wrapper, actions in staged:
        before = [None, *(each.wrapper_id for each in wrappers if each.attempt < wrapper.attempt)]
        assert any(paths[key][: len(actions)] == actions for key in before)


def test_after_a_win_the_start_moves_back_as_far_as_the_bare_task():
    head_start = Wrapper(layers=[Stage(actions=["up"] * 4)])
    wrappers, rows, _ = searched(Counting(), "needs_a_start", [Counting().task("to-5")], lambda task: head_start)
    starts = [(sum(len(x.actions) for x in w.layers if isinstance(x, Stage)), w.ruling) for w in wrappers]
    assert starts == [(4, "too_easy"), (2, "accepted"), (1, "too_hard")]
    assert len(rows) == 3


def test_the_designers_contract_stays_while_its_stage_shrinks_and_a_rejection_bars_all_copies():
    wrapper = Wrapper(layers=[Stage(actions=["up"] * 4), wait := Contract(code=WAIT.replace("LEAST", "5"))])
    wrappers, rows, _ = searched(Counting(), "hasty", [Counting().task("to-5")], lambda task: wrapper)
    assert [each.layers[-1] for each in wrappers] == [wait] * 4 and wrappers[-1].status == "accepted"
    assert [row.wrapper_id for row in minable(rows, wrappers, {wrappers[-1].wrapper_id: "rejected"}, False)] == [None]


def needs_a_start(env, skills):
    """Counts up three times at most."""
    for _ in range(3):
        if not env.observation.text.endswith("At 5."):
            env.step("up")
    env.step("submit")


@pytest.mark.parametrize("limit", [1, 3])
def test_no_task_gets_more_than_its_rollouts_and_the_next_round_goes_on_from_there(limit):
    env, played = Corridor(), []
    for number in range(1, 16 // limit):
        _, rows, _ = searched(env, "at_random", env.tasks()[:2], earlier=played, number=number, search_rollouts=limit)
        assert all(sum(row.task_id == task.id for row in rows) <= limit for task in env.tasks())
        assert number > 1 or len(won(rows)) < 2
        played += rows
    assert len(won(played)) == 2


WAIT = """def filter_action(action, state, memory):
    return {"block": "Not yet."} if command_of(action) == "submit" and state["count"] < LEAST else action"""


def test_what_worked_on_one_task_is_tried_first_on_the_others_unless_it_names_that_task():
    class Twins(Counting):
        def tasks(self):
            return [Task("ox-2", "count oxen to 2", "train"), Task("ax-2", "count axes to 2", "train")]

    def origins(code):
        wrapper = Wrapper(layers=[Contract(code=code)])
        wrappers, *_ = searched(Twins(), "hasty", Twins().tasks(), lambda task: wrapper)
        return {each.task_id: each.origin for each in wrappers if each.status == "accepted"}

    general = WAIT.replace("LEAST", "2")
    assert origins(general) == {"ox-2": "designer", "ax-2": "cluster"}
    assert origins(general.replace("Not yet.", "More oxen.")) == {"ox-2": "designer", "ax-2": "designer"}


@pytest.mark.parametrize(("measure", "ruling"), [("len(steps) == 1", "accepted"), ("True", "no_gain")])
def test_a_win_counts_only_if_it_shows_less_of_the_habit_than_the_losses(measure, ruling):
    code = f"def measure(steps):\n    return {measure}"
    wrapper = Wrapper(layers=[Contract(code=WAIT.replace("LEAST", "2"))], measure=code)
    wrappers, *_ = searched(Counting(), "hasty", [Counting().task("to-2")], lambda task: wrapper)
    assert (wrappers[0].successes, wrappers[0].ruling) == (1, ruling)


@pytest.mark.parametrize(("wins", "wanted"), [(0, "easier"), (2, "easier"), (3, None), (5, None)])
def test_mostly_lost_tasks_get_a_wrapper(wins, wanted):
    episodes = [play(Scripted(*["up"] * (n < wins), "submit"), Counting(), "to-1") for n in range(5)]
    assert make_objective("curriculum").direction(episodes) == wanted


def against_dead_ends(episodes, start):
    (dead_ends := DeadEnds()).add(episodes)
    return dead_ends.contracts(start)


def test_a_step_that_only_came_too_early_is_offered_again_after_all_else():
    env = wrap(Counting(), against_dead_ends([play(Scripted("submit"), Counting(), "to-1")], []))
    assert env.reset("to-1").actions == ["down", "up"] and env.step("submit").error
    assert "submit" not in env.step("up").actions
    assert "submit" in env.step("down").actions


@given(st.lists(st.lists(st.sampled_from(["up", "down", "submit", 'it\'s "odd"\n']), max_size=9), max_size=4))
def test_a_start_is_always_a_way_that_was_played_and_has_not_ended(ways):
    episodes = [replace(play(Scripted(*way), Counting(), "to-9", max_steps=9), id=str(n)) for n, way in enumerate(ways)]
    (archive := Archive("count to 9", 2)).add(episodes)
    for _ in range(3):
        start = archive.next_start()
        assert len(start) <= 6 and Action.do("submit") not in start
        assert not start or any(list(map(Action.do, way[: len(start)])) == start for way in ways)
        assert not wrap(Counting(), Stage(actions=start), against_dead_ends(episodes, start)).reset("to-9").done
