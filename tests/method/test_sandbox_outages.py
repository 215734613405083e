"""A sandbox that is killed, cannot start or has to wait is never held against the code in it."""

import os
import signal
import threading
from contextlib import closing
from functools import cache, partial
from types import SimpleNamespace

import pytest
from toys import Counter, Counting, make_objective
from validation import UNVERIFIED, VERIFY_FIRST, Sums, validated

import envrig
from envrig import Action, Contract, EnvrigError, Guard, LayerError, Observation, Verdict, Wrapper, play, wrap
from envrig.core import Episode, Step, sandbox
from envrig.core.measures import measured
from envrig.core.rules import EpisodeStats, SuccessRule
from envrig.experiment.custom.desk import Desk
from envrig.logs.diagnosis.guards import replayed
from envrig.logs.importing.adapter import flaws_of
from envrig.method.roles import Role
from envrig.method.rollouts import Rollout, RolloutConfig
from envrig.method.rows import Round

SHORTEN = Contract(use="shorten", args={"characters": 2})


@pytest.fixture
def kill(monkeypatch):
    """`kill(text, times)` kills the sandbox's process just before it is fed code that holds the text."""
    pool, plan = sandbox._pool(), SimpleNamespace(text="", times=0)

    class Doomed:
        def __init__(self, **settings):
            self._checkout = pool.checkout(**settings)

        def __enter__(self):
            self._session = self._checkout.__enter__()
            return self

        def __getattr__(self, name):
            return getattr(self._session, name)

        def __exit__(self, *exception):
            self._checkout.__exit__(*exception)

        def feed_run(self, code, **settings):
            if plan.times and plan.text in code:
                plan.times -= 1
                os.kill(self.worker_pid, signal.SIGKILL)
            return self._session.feed_run(code, **settings)

    monkeypatch.setattr(sandbox, "_pool", lambda: SimpleNamespace(checkout=Doomed))
    return lambda text, times=1: vars(plan).update(text=text, times=times)


def test_a_rollout_whose_sandbox_is_killed_is_an_error_and_is_not_kept(kill):
    rollout_config = RolloutConfig(Role("agent", "toys:Counter"), 9, "")
    job = Rollout(rollout_config, "validate", Round(0), Counting().task("to-1"), layers=[SHORTEN])
    kill("(*_given")
    row = job.run(Counting())
    assert (row.outcome, row.retry, job.is_final(row)) == ("error", True, False)
    assert "SIGKILL" in row.error


def test_a_sandbox_that_cannot_start_is_no_fault_of_the_layer(monkeypatch):
    monkeypatch.setenv("MONTY_BIN", "/bin/false")
    monkeypatch.setattr(sandbox, "_pool", cache(sandbox._pool.__wrapped__))
    episode = play(Counter(), wrap(Counting(), SHORTEN), "to-1")
    assert (episode.outcome, episode.layer_fault) == ("error", False)
    assert "the sandbox of contract:0 failed" in episode.error


def test_a_state_that_cannot_enter_the_sandbox_is_no_fault_of_the_layer():
    env = Counting()
    env.state = lambda: {"odd": object()}
    episode = play(Counter(), wrap(env, SHORTEN), "to-1")
    assert (episode.outcome, episode.layer_fault) == ("error", False)


def test_free_checks_whose_sandbox_is_killed_are_left_for_the_next_run(kill):
    kill("(*_given")
    assert validated(Sums(), "to-2", [SHORTEN], recorded=0)[0].retry


@pytest.mark.parametrize(("times", "expected"), [(1, ("accepted", False)), (99, ("broken", True))])
def test_a_killed_measure_is_tried_again_and_else_left_for_the_next_run(kill, times, expected):
    kill("measure(*_given", times)
    row, _ = validated(
        Desk(),
        "ticket-1",
        [VERIFY_FIRST],
        make_objective("weakness", rollouts=10, weakness="hasty"),
        "toys:hasty_clerk",
        UNVERIFIED,
        6,
    )
    assert (row.ruling, row.retry) == expected


def test_a_measure_for_the_gate_and_a_rule_for_success_outlast_a_kill(kill):
    kill("measure(*_given")
    assert measured("def measure(steps): return 7", Episode("", "")) == 7
    kill("reward")
    assert SuccessRule("reward > 0").verdict(EpisodeStats(reward=1)).success


def test_a_kill_drops_no_episode_from_the_replay_of_a_guard(kill):
    flaw = SimpleNamespace(contract=SHORTEN, name="", advice="")
    step = Step(Action.do("up"), Action.do("up"), Observation("1"))
    kill("(*_given")
    assert replayed(flaw, [Episode("", "", steps=(step,), verdict=Verdict.of(False))] * 3).losses == 3


def test_a_kill_is_no_flaw_of_imported_code(kill):
    code = "class _Rules(Rules):\n" + "".join(
        f"    def {hook}(self, {given}, env_state):\n        return {given.split()[-1]}\n"
        for hook, given in {"filter_action": "a", "modify_transition": "a, b", "filter_observation": "a"}.items()
    )
    kill("(*_given")
    assert flaws_of(code, []) == []


def test_a_live_guard_tells_a_kill_from_a_broken_contract_and_runs_nothing_until_it_is_reset(kill):
    ran = []
    with Guard(Wrapper(layers=[SHORTEN])) as guard:
        kill("(*_given")
        for _ in range(2):
            with pytest.raises(EnvrigError, match="SIGKILL") as raised:
                guard.call("pay", {}, lambda name, args: ran.append(name))
            assert not isinstance(raised.value, LayerError)
        assert ran == ["pay"]
        guard.reset()
        assert guard.call("pay", {}, lambda name, args: "ok") == "ok"


def test_a_served_episode_that_met_a_fault_gives_no_reward(kill):
    env = envrig.to_gymnasium(Counting(), [Wrapper(task_id="to-1", layers=[SHORTEN])])
    env.reset(seed=0)
    kill("(*_given")
    with pytest.raises(EnvrigError, match="SIGKILL"):
        env.step("up")
    with pytest.raises(EnvrigError, match="Call reset"):
        env.step("submit")


def test_time_in_which_the_sandbox_gets_no_processor_does_not_count(monkeypatch):
    monkeypatch.setattr(sandbox, "_SECONDS_AT_FIRST", 0.2)
    monkeypatch.setattr(sandbox, "_SECONDS_PER_CALL", 0.01)
    with closing(sandbox.Sandbox("patient", "def wait(): return 1", 0, ["wait"])) as patient:
        pid = patient._session.worker_pid
        os.kill(pid, signal.SIGSTOP)
        (waking := threading.Timer(0.5, os.kill, [pid, signal.SIGCONT])).start()
        try:
            assert patient.call("wait", with_memory=False) == 1
        finally:
            waking.join()


def test_code_that_is_held_up_in_the_middle_of_a_call_is_not_out_of_time(monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.5)
    code = "def count():\n    for n in range(1_000_000): pass\n    return 1"
    with closing(sandbox.Sandbox("patient", code, 0, ["count"])) as patient:
        pid = patient._session.worker_pid
        timers = [
            threading.Timer(at, os.kill, [pid, sent]) for at, sent in ((0.02, signal.SIGSTOP), (0.7, signal.SIGCONT))
        ]
        for timer in timers:
            timer.start()
        try:
            assert patient.call("count", with_memory=False) == 1
        finally:
            timers[1].join()


def test_code_that_is_stuck_in_one_long_operation_is_still_the_layers_fault(monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.05)
    monkeypatch.setattr(sandbox, "Monty", partial(sandbox.Monty, feed_duration_limit_grace=0.01))
    monkeypatch.setattr(sandbox, "_pool", cache(sandbox._pool.__wrapped__))
    code = "import re\ndef search(): return re.search(r'(a+)+\\1(?=b)$', 'a' * 500_000)"
    with pytest.raises(LayerError, match="CPU allowance"):
        sandbox.Sandbox("stuck", code, 0, ["search"]).call("search", with_memory=False)
