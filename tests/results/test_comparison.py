"""Two evaluations, the gate on them, and both from Python."""

import numpy as np
import pytest
from toys import Counter, Counting

import envrig
from envrig import EnvrigError
from envrig.method.rollouts import ArmAgent, evaluation_seed
from envrig.method.rows import Round
from envrig.results.comparison import Comparison
from envrig.results.scores import Rollout, Scores
from envrig.testing import ScriptedEndpoint
from envrig.utils.identity import seed_from

TASKS, ROLLOUTS = 100, 4  # the size that the docs name


def scores(name, outcomes, **more):
    """From a row of wins for each task, with None for an error."""
    words = {True: "success", False: "failure", None: "error"}
    rollouts = [
        Rollout(n, f"t{at}", words[won], 1, 0, None) for at, row in enumerate(outcomes) for n, won in enumerate(row)
    ]
    return Scores(name, rollouts, {f"t{at}": ("goal", "") for at in range(len(outcomes))}, **more)


def simulated(drop, rng):
    """Tasks differ in difficulty, and in how well each agent suits them."""
    rates = 0.25 + 0.7 * rng.beta(2, 1.5, TASKS)
    sides = (rates + rng.uniform(-0.05, 0.05, TASKS) - each for each in (0, drop))
    a, b = ((rng.random((TASKS, ROLLOUTS)) < side[:, None]).tolist() for side in sides)
    return Comparison(scores("a", a), scores("b", b))


@pytest.mark.slow
def test_the_gate_seldom_fails_an_equal_agent_and_mostly_one_that_is_ten_points_worse():
    rng = np.random.default_rng(0)
    equal, worse = ([simulated(drop, rng) for _ in range(1000)] for drop in (0, 0.1))
    failed = [float(np.mean([each.is_worse() for each in trials])) for trials in (equal, worse)]
    print(failed)
    assert failed[0] <= 0.05 and failed[1] >= 0.8
    stated = np.mean([each.could_miss for each in equal]) / 100
    assert 0.72 < np.mean([simulated(stated, rng).is_worse() for _ in range(300)]) < 0.88


def test_the_figures_of_a_comparison():
    a = scores("a", [[True] * 3] * 10 + [[False] * 3] * 2)
    b = scores("b", [[False] * 3] * 6 + [[True, True, False]] * 5 + [[False] * 3])
    found = Comparison(a, b)
    assert found.difference == pytest.approx(100 * (-6 - 4 / 3 + 2 / 3) / 12) and found.high < 0
    assert (found.better, found.worse[5:7]) == (["t10"], ["t5", "t6"])
    assert found.to_dict()["b"]["pass_k"] == pytest.approx({1: 100 * 10 / 36, 2: 100 * 5 / 36, 3: 0})
    assert (found.is_worse(), found.is_worse(55), found.is_worse(56)) == (True, True, False)
    assert Comparison(a, b, tolerated=60).could_miss > 60
    assert not Comparison(b, a).is_worse()
    assert "b is worse than a" in repr(found) and "could have been missed" in repr(found)
    assert "unknown" in repr(found) and "$" not in repr(found)


def test_few_tasks_have_no_interval_and_a_sign_test_decides_if_it_can():
    six, five = (Comparison(scores("a", [[True]] * tasks), scores("b", [[False]] * tasks)) for tasks in (6, 5))
    assert (six.low, six.is_worse(), six.could_miss) == (None, True, 100)
    with pytest.raises(EnvrigError, match="cannot decide: on 5 tasks"):
        five.is_worse()


def test_an_agent_does_not_pass_by_crashing():
    a, b = scores("a", [[True]] * 100), scores("b", [[None]] * 9 + [[True]] * 91)
    assert Comparison(a, b).could_miss > 9 and not Comparison(b, b).is_worse()
    with pytest.raises(EnvrigError, match="cannot decide: 9 of the 100"):
        Comparison(a, b).is_worse(2)


def test_runs_of_one_method_are_seldom_told_apart_whatever_their_seeds():
    rng = np.random.default_rng(0)

    def run(seeds):
        return scores("run", (rng.random((30, seeds)) < rng.choice([0.3, 0.7], seeds)).tolist(), is_trained=True)

    assert np.mean([Comparison(run(2), run(8)).is_worse() for _ in range(200)]) <= 0.05
    assert "its very bank" in repr(Comparison(run(1), run(8)))


def test_errors_are_no_losses_and_many_of_them_let_nothing_pass():
    found = Comparison(scores("a", [[True]] * 20), scores("b", [[None]] * 5 + [[True]] * 15))
    assert (found.difference, found.tasks) == (0, 15) and "5 tasks are left out" in found.notes[0]
    with pytest.raises(EnvrigError, match="cannot decide: 5 of the 20 episodes of b broke"):
        found.is_worse()


def test_other_tasks_are_left_out_and_another_verifier_is_refused():
    a, b = scores("a", [[True]] * 12, verifier="one"), scores("b", [[True]] * 11, verifier="two")
    b.versions["t0"] = ("goal", "edited")
    with pytest.raises(EnvrigError, match=r"different verifiers.*--any-verifier"):
        Comparison(a, b)
    found = Comparison(a, b, any_verifier=True)
    assert found.tasks == 10 and "the 10 tasks that they share" in found.notes[0] and "verifiers" in found.notes[1]
    with pytest.raises(EnvrigError, match="share no task"):
        Comparison(a, Scores("c", b.rollouts, {"t0": ("another goal", "")}, "one"))


def test_the_seeds_of_a_run_widen_the_interval_and_those_of_an_evaluation_do_not():
    a, outcomes = scores("a", [[False]] * 40), [[True, True, at < 4] for at in range(40)]
    rollouts, banks = (Comparison(a, scores("b", outcomes, is_trained=trained)) for trained in (False, True))
    assert rollouts.difference == pytest.approx(banks.difference) and rollouts.low > 60 and banks.low < 0


def idle(env, skills):
    pass


def test_two_agents_are_evaluated_and_compared_with_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = [task.id for task in Counting().tasks()]
    good = envrig.evaluate(Counter, Counting, tasks=ids, rollouts=2, concurrency=3)
    found = envrig.compare(good, envrig.evaluate(idle, Counting(), tasks=ids))
    assert list(tmp_path.iterdir()) == []
    assert (good.success, good.episodes.height, found.difference, found.is_worse()) == (1, 2 * len(ids), -100, True)
    found.write_report("page.html")
    assert "idle is worse than Counter" in (tmp_path / "page.html").read_text()
    good.save("good.duckdb")
    with pytest.raises(EnvrigError, match="exists"):
        good.save("good.duckdb")
    assert envrig.compare("good.duckdb", good).worse == []

    class Lenient(Counting):
        def verdict(self):
            return envrig.Verdict.of(True)

    with pytest.raises(EnvrigError, match="different verifiers"):
        envrig.compare(good, envrig.evaluate(idle, Lenient, tasks=ids))


@pytest.mark.parametrize(
    ("env", "more", "message"),
    [
        (Counting(), {"concurrency": 2}, "Pass its class"),
        (envrig.wrap(Counting()), {}, "without a wrapper"),
        (Counting, {"rollouts": 0}, "rollouts must be"),
        (Counting, {"tasks": "to-1"}, "tasks must be"),
        (Counting, {"split": "tset"}, "no held-out split"),
    ],
)
def test_a_bad_argument_is_named(env, more, message):
    with pytest.raises(EnvrigError, match=message):
        envrig.evaluate(idle, env, **more)


def test_other_options_are_another_verifier():
    class Strict(Counting):
        def __init__(self, answers):
            super().__init__()
            self._answers = answers

    one, same, other = (envrig.evaluate(idle, Strict(answers), tasks=1) for answers in ([1], [1], [2]))
    assert envrig.compare(one, same).difference == 0
    with pytest.raises(EnvrigError, match="different verifiers"):
        envrig.compare(one, other)


def test_a_model_is_an_agent_and_its_price_gives_dollars():
    with ScriptedEndpoint() as server:
        model = envrig.Model("scripted", base_url=server.url, price={"input": 2, "output": 10})
        done = envrig.evaluate(model, Counting, max_steps=2)
    assert 0.8 * model.spent.usd < done.episodes["cost"].sum() < model.spent.usd  # which has the check of the model too
    assert "$0.00" in repr(done) and "$0.00 " not in repr(done)


def test_python_and_the_pipeline_give_a_rollout_the_same_seed():
    job = ArmAgent(None, Round(3), "none").rollout("evaluate", envrig.Task("t", "Go."))
    assert evaluation_seed(3, "t") == seed_from(job._draw)
