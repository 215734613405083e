"""The band objective, against rollouts that are coin flips."""

import random
from dataclasses import replace

import pytest
from toys import make_objective

from envrig import Action, Attempt, Contract, Episode, Observation, Step, Task, Verdict, Wrapper
from envrig.method.objectives.trial import Candidate, Trial
from envrig.method.prechecks.job import PrecheckResult
from envrig.method.protocols import Brief
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, Rollout, RolloutConfig
from envrig.method.rows import Round, WrapperRow, episode_row

BAND = make_objective("band", band=(0.3, 0.7))
CHANGED = Step(Action("a"), altered=Observation("blocked"), changed_by=("contract:0",))


def episode(won):
    return Episode("t", "", 0, Step(env_observation=Observation("")), (CHANGED,), Verdict.of(won))


def judged(rates, rng, band=BAND, baseline=(), bare_rate=0.0, precedents=(), attempts=()):
    """A finished trial of a ladder with these true rates. With a baseline, the bare task is a candidate too."""
    candidates = [Candidate(WrapperRow("t", str(rate), [Contract(code=f"# {at}")])) for at, rate in enumerate(rates)]
    brief = Brief(
        Task("t", ""), "easier", list(map(episode, baseline)), None, revision=0 if baseline else 1, attempts=attempts
    )
    trial = Trial(
        ArmAgent(RolloutConfig(Role("agent", "offline"), 1, ""), Round(0)),
        "validate",
        brief,
        candidates,
        (),
        precedents,
    )

    def answer(job):
        if not isinstance(job, Rollout):
            return PrecheckResult()
        return episode_row(episode(rng.random() < float(job.wrapper_id or bare_rate)), "validate")

    plan, results = band.judge(trial), None
    try:
        while True:
            results = list(map(answer, plan.send(results)))
    except StopIteration:
        return trial


def accepted_within_five(rate, runs, band=BAND, same_wrapper=False):
    rng, accepted = random.Random(0), 0
    for _ in range(runs):
        attempts = []
        while len(attempts) < 5 and not (trial := judged([rate], rng, band, attempts=attempts)).is_settled:
            [rung] = trial.candidates
            wrapper = rung.row.wrapper if same_wrapper else Wrapper(layers=[])
            attempts = [*attempts, Attempt(wrapper, rung.graded, rung.ruling, "")]
        accepted += len(attempts) < 5
    return accepted / runs


def spent(trial):
    return sum(len(rung.played) for rung in trial.candidates)


@pytest.mark.parametrize(
    ("rate", "least", "most"), [(0.1, 0, 0.1), (0.9, 0, 0.1), (0.5, 0.95, 1), (0, 0, 0), (1, 0, 0)]
)
@pytest.mark.parametrize("same_wrapper", [False, True])
@pytest.mark.slow
def test_over_five_attempts_it_tells_in_band_from_out(rate, least, most, same_wrapper):
    assert least <= accepted_within_five(rate, 300, same_wrapper=same_wrapper) <= most


def test_other_limits_are_honoured():
    high = make_objective("band", band=(0.6, 0.95))
    assert accepted_within_five(0.8, 60, high) > 0.9 > 0.1 > accepted_within_five(0.25, 60, high)


def test_it_finds_the_right_rung_of_a_ladder_and_rules_on_the_others_from_the_right_side():
    rng = random.Random(0)
    trials = [judged([1, 0.97, 0.5, 0.03, 0], rng) for _ in range(100)]
    rulings = [(float(rung.row.wrapper_id), rung.ruling) for trial in trials for rung in trial.candidates]
    accepted = [rate for rate, ruling in rulings if ruling == "accepted"]
    assert accepted.count(0.5) > 50
    assert accepted.count(0.5) > 0.95 * len(accepted)
    assert not {(1, "too_hard"), (0, "too_easy")}.intersection(rulings)
    assert max(map(spent, trials)) <= 24


def test_a_task_that_is_in_band_as_it_is_gets_no_wrapper():
    rng = random.Random(0)
    trials = [judged([1], rng, baseline=[1, 0, 1, 0, 0], bare_rate=0.5) for _ in range(50)]
    assert sum(trial.candidates[-1].ruling == "accepted" for trial in trials) > 30
    assert not any(trial.candidates[0].ruling == "accepted" for trial in trials)


def test_the_clusters_evidence_saves_rollouts_but_accepts_nothing():
    rng, ladder = random.Random(0), [0.5, 0, 0, 0, 0, 0]
    earlier = [judged(ladder, rng) for _ in range(12)]

    def wasted(precedents):
        trials = [judged(ladder, rng, precedents=precedents) for _ in range(100)]
        return sum(spent(trial) - len(trial.candidates[0].played) for trial in trials)

    assert wasted(earlier) < 0.9 * wasted(())
    assert not any(judged([0] * 6, rng, precedents=earlier).is_settled for _ in range(20))


def test_a_wrapper_that_made_no_difference_in_its_rollouts_is_not_accepted(monkeypatch):
    monkeypatch.setitem(globals(), "CHANGED", replace(CHANGED, env_action=Action("a"), env_observation=CHANGED.altered))
    rulings = {judged([0.5], random.Random(seed)).candidates[0].ruling for seed in range(20)}
    assert "unchanged" in rulings
    assert "accepted" not in rulings
