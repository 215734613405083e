"""A user's designer and miner, which never answer alike twice, are asked once."""

from dataclasses import replace
from uuid import uuid4

from toys import Counting, bag_of_words, make_objective

from envrig import Diagnosis, Skill, Stage, Wrapper
from envrig.method.baseline import play_baseline
from envrig.method.cluster import cluster_failures
from envrig.method.generate import first_proposals
from envrig.method.mine import mine_skills
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, RolloutConfig
from envrig.method.rows import Round
from envrig.params import MinerParams
from envrig.runner.journal import Journal
from envrig.runner.runner import Runner

AT, TASKS = Round(0), Counting().tasks()[4:7]


class Fickle:
    def diagnose(self, failure, peers, ask):
        return Diagnosis(uuid4().hex, "It stopped.", {"seen": [uuid4().hex]})

    def name(self, diagnoses, ask):
        return uuid4().hex

    def propose(self, brief, ask):
        return Wrapper(layers=[Stage(actions=[uuid4().hex])])

    def study(self, task, episodes, replayer, ask):
        return {uuid4()}

    def distil(self, notes):
        return [Skill(uuid4().hex, "always", str(notes), sources=("e",))]


def answers(journal, designer, miner, rollouts=2):
    with Runner(Counting, journal) as runner:
        rows = play_baseline(runner, ArmAgent(RolloutConfig(Role("agent", "toys:Guesser"), 3, ""), AT), TASKS, rollouts)
        found = cluster_failures(runner, designer, bag_of_words, AT, rows)
        wrappers = runner.run(
            first_proposals(designer, make_objective("signal", rollouts=5), AT, TASKS, rows, *found, 3)
        )
        bank, *_ = mine_skills(runner, miner, MinerParams(), bag_of_words, AT, "original", TASKS, rows)
    return *found, wrappers, bank


def test_their_answers_stand_until_their_version_or_what_they_see_changes(tmp_path):
    journal = Journal(tmp_path / "journal")
    roles = [Role(name, f"{__name__}:Fickle") for name in ("designer", "miner")]
    first = answers(journal, *roles)
    assert all(first) and answers(journal, *roles) == first
    edited = [replace(role, revision="edited") for role in roles]
    for other in (answers(journal, *edited), answers(journal, *roles, rollouts=3)):
        assert all(one[0] != another[0] for one, another in zip(first, other, strict=True))
