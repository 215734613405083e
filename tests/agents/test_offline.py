"""The offline roles, on an environment that is no household."""

import re
from dataclasses import replace

import pytest
from experiments import ROOT
from hypothesis import given
from hypothesis import strategies as st
from toys import Archive, Counter, Counting, InlineRunner, Scripted, bag_of_words

from envrig import Chain, Link, Observation, Task, make, play, wrap
from envrig.agents.offline.agent import OfflineAgent
from envrig.agents.offline.commands import parse
from envrig.bridges.alfworld import furnishings
from envrig.core import Replayer
from envrig.core.measures import measured
from envrig.experiment.custom.desk import Desk
from envrig.method.baseline import play_baseline
from envrig.method.designer.offline.designer import OfflineDesigner
from envrig.method.designer.offline.diagnosis import diagnose
from envrig.method.evaluate import evaluate_arms
from envrig.method.mine import mine_skills
from envrig.method.miner.offline.miner import OfflineMiner
from envrig.method.miner.offline.procedures import procedure_skills
from envrig.method.miner.offline.replays import shrink
from envrig.method.protocols import Attempt, Brief, Cluster
from envrig.method.retrieval import skills_by_task
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, RolloutConfig
from envrig.method.rows import Round
from envrig.params import MinerParams, RetrievalParams


class OneDeed(Archive):
    def task(self, task_id):
        return Task(task_id, "get the certified red deed to the court")

    def reset(self, task_id, seed=0):
        opening = super().reset(task_id, seed)
        self.lying = {"red deed": "attic", "map": "cellar"}
        return opening


FETCH = ("enter attic", "fetch red deed")
STAMP = ("enter chancery", "stamp red deed at chancery")
DELIVER = ("enter court", "file red deed in court")


def episode(*commands):
    return replace(play(Scripted(*commands), OneDeed(), "deed"), id=" ".join(commands))


PRESETS = ROOT / "envrig" / "experiment" / "presets.py"


def test_the_library_holds_no_word_of_the_benchmark():
    rooms = (furnishings.KITCHEN, furnishings.BATHROOM, furnishings.BEDROOM, furnishings.LIVING_ROOM)
    nouns = {noun for room in rooms for noun in (*room.furniture, *room.things)} - {"safe", "remote"}
    verbs = {"go to", "examine", "inventory", "heat", "cool", "clean", "slice", "lamp", "receptacle"}
    for path in set((ROOT / "envrig").rglob("*.py")) - {*ROOT.glob("envrig/experiment/custom/*"), PRESETS}:
        assert not re.findall(rf"\b(?:{'|'.join(nouns | verbs)})\b", path.read_text().lower()), path


@pytest.mark.parametrize(
    ("text", "form", "kinds"),
    [
        ("tie red rope 2 to the post", "tie _ to the _", ("red rope", "post")),
        ("lay Book 1 in/on table 3", "lay _ in/on _", ("book", "table")),
        ("wait", "wait", ()),
        ("add(left=3, right=4)", "add(left=_, right=_)", ("3", "4")),
    ],
)
def test_commands_are_read_without_a_vocabulary(text, form, kinds):
    assert (parse(text).form, parse(text).kinds) == (form, kinds)


@given(st.text())
def test_any_text_parses_with_one_thing_per_blank(text):
    command = parse(text)
    assert command.form.split()[1:].count("_") == len(command.things) == len(command.kinds)


@pytest.mark.parametrize(
    ("commands", "label", "finding", "verbs"),
    [
        (("enter cellar", "whistle", "whistle"), "never finds what the goal names and idles", "idle", ["whistle"]),
        (("enter cellar", "fetch map", "enter vault"), "handles the wrong things", "distracted", ["fetch"]),
        (("enter attic", "enter vault"), "passes over what the goal names", "searches", ["enter"]),
        ((*FETCH, "file red deed in attic"), "undoes its own progress", "undid", ["file"]),
        ((*FETCH, *DELIVER), "finishes too early", "premature", ["file"]),
        ((*FETCH, *["enter vault", "enter annex"] * 2), "stops halfway and goes in circles", "repeated", ["enter"]),
    ],
)
def test_a_diagnosis_names_the_behaviour_and_not_the_task(commands, label, finding, verbs):
    failure = episode(*commands)
    found = diagnose(failure, [failure])
    assert label in found.label
    assert found.findings[finding] == verbs
    assert "deed" not in found.description


def brief_with(*commands):
    """The same task and baseline, in a cluster of failures like this one."""
    failure, baseline = episode(*commands), [episode("enter vault", *FETCH)]
    return Brief(OneDeed().task("deed"), "easier", baseline, Cluster("weak", [diagnose(failure, [failure])]))


def under(wrapper, *commands):
    return play(Scripted(*commands), wrap(OneDeed(), wrapper), "deed")


def test_the_cluster_chooses_and_fills_the_wrapper():
    designer = OfflineDesigner()
    against_undoing = designer.propose(brief_with(*FETCH, "file red deed in attic"), None)
    assert under(against_undoing, *FETCH, "file red deed in attic").steps[-1].env_action is None
    assert under(against_undoing, *FETCH, *DELIVER).steps[-1].env_action

    against_haste = designer.propose(brief_with(*FETCH, *DELIVER), None)
    assert under(against_haste, *FETCH, *DELIVER).steps[-1].env_action is None
    assert under(against_haste, *FETCH, *STAMP, *DELIVER).won

    head_start = designer.propose(brief_with("enter cellar", "whistle"), None)
    assert [str(action) for action in head_start.layers[0].actions] == ["enter vault", *FETCH]
    assert "whistle" not in under(head_start).opening.observation.actions
    assert under(head_start, *STAMP, *DELIVER).won


def test_a_revision_is_new_and_takes_help_away_from_a_trivial_wrapper():
    brief = brief_with("enter cellar", "whistle")
    first = OfflineDesigner().propose(brief, None)
    for ruling in ("too_hard", "too_easy"):
        revised = OfflineDesigner().propose(
            replace(brief, attempts=[Attempt(first, [under(first, *DELIVER)], ruling, "")]), None
        )
        assert revised.layers != first.layers
        assert (len(revised.layers) < len(first.layers)) == (ruling == "too_easy")


def test_a_task_that_is_always_won_gets_harder_but_stays_solvable():
    task = Counting().task("to-1")
    wrapper = OfflineDesigner().propose(Brief(task, "harder", [play(Counter(), Counting(), task.id)], None), None)
    assert not play(Scripted("up", "submit"), wrap(Counting(), wrapper), task.id).won
    assert play(Scripted("up", "submit", "submit"), wrap(Counting(), wrapper), task.id).won


def test_with_tasks_to_chain_it_gets_chains_across_bridges_and_longer_ones_while_they_are_won():
    tasks, designer = Counting().tasks(), OfflineDesigner()
    links = [Link(tasks[1]), Link(tasks[2], "other")]
    brief = Brief(tasks[0], "harder", [play(Counter(), Counting(), "to-1")], None, chainable=links)
    first = designer.propose(brief, None)
    assert first.layers == [Chain(task_id="to-3", env="other")]
    for ruling, layers in (("too_easy", [*first.layers, Chain(task_id="to-2")]), ("too_hard", [Chain(task_id="to-2")])):
        assert (
            designer.propose(replace(brief, revision=1, attempts=[Attempt(first, [], ruling, "")]), None).layers
            == layers
        )


def test_a_ladder_of_step_limits_lies_around_the_median_win():
    wins = [play(Scripted(*["hum"] * idle, "up", "submit"), Counting(), "to-1") for idle in (2, 8, 10, 12, 30)]
    ladder = OfflineDesigner().propose(Brief(Counting().task("to-1"), "harder", wins, None, wants_ladder=True), None)
    easiest, middle, hardest = (each.layers[0].args["steps"] for each in ladder)
    assert easiest > middle > hardest
    assert 10 <= middle <= 12


@pytest.mark.parametrize(
    ("weakness", "use", "measures"),
    [
        ("files things without stamping them", "require_before", [1, 0]),
        ("Keeps whistling", "block", [2, 0]),
        ("repeats itself", "forbid_repeats", [1, 0]),
        ("is rude", None, None),
    ],
)
def test_a_weakness_in_the_environments_own_verbs_gets_a_contract_and_a_measure(weakness, use, measures):
    bad, good = episode("whistle", "whistle", *FETCH, *DELIVER), episode(*FETCH, *STAMP, *DELIVER)
    wrapper = OfflineDesigner().propose(
        Brief(OneDeed().task("deed"), "drill", [bad, good], None, weakness=weakness), None
    )
    assert (wrapper and wrapper.layers[0].use) == use
    assert (wrapper and [measured(wrapper.measure, each) for each in (bad, good)]) == measures


def test_where_the_steps_depend_on_what_is_read_the_miner_learns_to_read_first():
    desk, miner = Desk(), OfflineMiner()

    def notes_on(task):
        desk.reset(task.id)
        return miner.study(task, [play(Scripted(*desk.solution()), desk, task.id)], Replayer(desk, 99), None)

    [habits] = miner.distil([notes_on(task) for task in desk.tasks()[:40]])
    assert habits.content.startswith("Early on, do look_up(order=_).")
    assert sum(play(OfflineAgent(), desk, task.id, skills=[habits]).won for task in desk.tasks()[40:60]) >= 18


def test_a_win_shrinks_to_what_it_needed_within_the_replay_limit():
    detours = ("enter cellar", "fetch map", "file map in cellar", *FETCH, "enter vault", "file red deed in vault")
    win = episode(*detours, "whistle", "enter annex", "enter vault", "fetch red deed", *STAMP, "whistle", *DELIVER)
    assert [str(step.env_action) for step in shrink(win, Replayer(OneDeed(), 300)).steps] == [*FETCH, *STAMP, *DELIVER]
    thrifty = Replayer(OneDeed(), 2)
    assert play(Scripted(*(step.env_action for step in shrink(win, thrifty).steps)), OneDeed(), "deed").won
    assert thrifty.used == 2


def test_ground_prepared_early_is_no_key_step():
    env = make("alfworld")
    task = next(task for task in env.tasks() if "place" in task.id and task.goal.endswith("drawer."))
    losses = [play(OfflineAgent(), env, task.id, seed=seed) for seed in range(10)]
    take = next(
        steps[at - 1 : at + 1]
        for steps in ([str(step.action) for step in loss.steps] for loss in losses)
        for at in range(1, len(steps))
        if steps[at - 1].startswith("go") and steps[at].startswith("take") and steps[at].split()[1] in task.goal
    )
    thing = " ".join(take[1].split()[1:3])
    early = ("go to drawer 1", "open drawer 1", *take, "go to drawer 1", f"move {thing} to drawer 1")
    win, miner = play(Scripted(*early), env, task.id), OfflineMiner()
    searches = [play(OfflineAgent(), env, other.id) for other in env.tasks()[:30]]
    notes = [miner.study(None, [win], Replayer(env, 99), None), miner.study(None, searches, Replayer(env, 0), None)]
    assert [skill.title for skill in miner.distil(notes) if skill.kind == "procedure"] == ["Take, then move"]


def test_a_chance_win_is_outvoted():
    class Stamped(OneDeed):
        def reset(self, task_id, seed=0):
            opening = super().reset(task_id, seed)
            self.stamped.add("red deed")
            return opening

    miner = OfflineMiner()
    usual = miner.study(None, [episode(*FETCH, *STAMP, *DELIVER)], Replayer(OneDeed(), 99), None)
    by_chance = miner.study(None, [play(Scripted(*FETCH, *DELIVER), Stamped(), "deed")], Replayer(Stamped(), 99), None)
    [procedure] = procedure_skills([each.demo.win for each in (by_chance, usual, usual)], set())
    assert procedure.title == "Fetch, then stamp, then file"
    assert procedure.when == "get the certified something to the something"


@pytest.mark.parametrize("env", [Archive(), make("alfworld")], ids=["archive", "household"])
@pytest.mark.slow
def test_the_same_roles_learn_unrelated_environments(env):
    runner, rollout_config, at = InlineRunner(env), RolloutConfig(Role("agent", "offline"), 30, ""), Round(0)
    training = [task for task in env.tasks() if task.split == "train"][:18]
    held_out = [task for task in env.tasks() if task.split != "train"][:18]
    played = play_baseline(runner, ArmAgent(rollout_config, at), training, 20)
    miner = Role("miner", "offline")
    skills, *_ = mine_skills(runner, miner, MinerParams(), bag_of_words, at, "original", training, played)
    banks = {"none": [], "original": skills}
    rows = evaluate_arms(
        runner,
        [
            ArmAgent(rollout_config, at, arm, skills_by_task(bank, held_out, bag_of_words, RetrievalParams()))
            for arm, bank in banks.items()
        ],
        held_out,
    )
    wins = {arm: sum(row.record.won for row in rows if row.arm == arm) for arm in ("none", "original")}
    assert wins["original"] >= wins["none"] + 6, wins


def test_the_agent_says_so_when_an_environment_lists_no_actions():
    class Unlisted(Counting):
        def _observation(self, text):
            return Observation(text)

    assert "lists its actions" in play(OfflineAgent(), Unlisted(), "to-1").error
