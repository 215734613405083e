import json
import shutil

import pytest

from envrig import Action, EnvrigError, make
from envrig.bridges.alfworld.generator import TaskGenerator


def playing(env, *commands):
    return [env.step(Action.do(command)) for command in commands][-1]


def solve(env, task):
    """Wins a generated task by searching everywhere. It knows the game, as no role may."""
    kind, spoken = task.id.split("/")[1].split("-")[0], task.goal.rstrip(".").split()
    seen = env.reset(task.id)
    places = [command for command in seen.actions if command.startswith("go to")]

    def find_and_do(wanted):
        nonlocal seen
        for place in places:
            seen = playing(env, place, place.replace("go to", "open"))
            if command := next((command for command in seen.actions if wanted(command.split())), None):
                seen = playing(env, command)
                return

    for _ in range(2 if kind == "two" else 1):
        find_and_do(lambda words: words[0] == "take" and words[1] in spoken and words[4] != spoken[-1])
        if kind in ("clean", "heat", "cool"):
            find_and_do(lambda words: words[0] == kind)
        find_and_do(
            lambda words: words[0] == "use" if kind == "look" else words[0] == "move" and words[4] == spoken[-1]
        )
    return seen


@pytest.mark.slow
def test_generated_tasks_have_six_types_and_are_all_winnable_but_not_won():
    env = make("alfworld")
    assert {task.id.split("/")[1].split("-")[0] for task in env.tasks()} == {
        *("place", "look", "clean", "heat", "cool", "two")
    }
    for task in env.tasks():
        assert task.goal in env.reset(task.id).text
        assert not env.verdict().success
        assert solve(env, task).done, task
        assert env.verdict().success


def test_generated_tasks_follow_from_the_seed():
    assert make("alfworld").tasks() == make("alfworld").tasks()
    goals = [[task.goal for task in make("alfworld", generator_seed=seed).tasks()] for seed in (0, 1)]
    assert goals[0] != goals[1]


@pytest.mark.parametrize("seed", range(3))
def test_unseen_rooms_occur_in_no_other_split(seed):
    rooms = {"train": set(), "valid_seen": set(), "valid_unseen": set()}
    for generated in TaskGenerator(seed).all():
        rooms[generated.task.split].add(frozenset(fact for fact in generated.facts if fact[0] == "receptacletype"))
    assert rooms["valid_seen"] & rooms["train"]
    assert not rooms["valid_unseen"] & (rooms["train"] | rooms["valid_seen"])


def test_reset_restores_the_start():
    env = make("alfworld")
    task = env.task("train/heat-003")
    first = env.reset(task.id), env.state()
    solve(env, task)
    assert (env.reset(task.id), env.state()) == first
    assert not env.verdict().success


def test_bad_actions_come_back_as_observations():
    env = make("alfworld")
    listed = env.reset("train/place-000").actions
    assert playing(env, "LOOK").text == "Nothing happens."
    for action in (Action("look"), Action("do", {"text": 3})):
        answer = env.step(action)
        assert answer.error
        assert answer.actions == listed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": "no/such/folder"}, "no/such/folder does not exist.*alfworld-download"),
        ({"data": __file__}, "is a file"),
        ({"engine": "official"}, "real games only"),
        ({"engine": "fast"}, "native or official"),
        ({"engin": "native"}, "Did you mean 'engine'"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(EnvrigError, match=message):
        make("alfworld", **options)


def test_a_folder_without_games_says_what_was_expected(tmp_path):
    with pytest.raises(EnvrigError, match=r"holds no games: expected <split>"):
        make("alfworld", data=tmp_path)


@pytest.fixture
def game(real_games, tmp_path):
    """A copy of one real game, alone in a data folder."""
    source = min(real_games.glob("json_2.1.1/valid_train/pick_clean*/*/game.tw-pddl"))
    (tmp_path / "train" / "task" / "trial").mkdir(parents=True)
    return shutil.copyfile(source, tmp_path / "train" / "task" / "trial" / source.name)


def edit(game, section, old, new):
    content = json.loads(game.read_bytes())
    assert old in content[section]
    game.write_text(json.dumps(content | {section: content[section].replace(old, new)}))


def test_real_splits_are_found_and_the_earlier_release_beside_them_is_not_mixed_in(real_games):
    for folder in (real_games, real_games / "json_2.1.1"):
        env = make("alfworld", data=folder)
        splits = [task.split for task in env.tasks()]
        assert (splits.count("valid_seen"), splits.count("valid_unseen")) == (140, 134)
        assert set(splits) == {env.training_split(), "valid_seen", "valid_unseen"}


def test_every_playable_walkthrough_wins_on_its_last_step(real_games):
    env = make("alfworld", data=real_games)
    for task in (task for task in env.tasks() if task.split == "valid_seen"):
        walkthrough = json.loads((real_games / "json_2.1.1" / task.id / "game.tw-pddl").read_text())["walkthrough"]
        env.reset(task.id)
        assert [playing(env, command).done for command in walkthrough] == [False] * (len(walkthrough) - 1) + [True]


def test_the_earlier_release_keeps_its_own_wording(older_games):
    env = make("alfworld", data=older_games)
    task = next(task for task in env.tasks() if "pick_and_place_simple" in task.id)
    assert "help" not in env.reset(task.id).actions
    places = [command for command in env.reset(task.id).actions if command.startswith("go to")]
    arrival = next(seen for place in places if (seen := playing(env, place)).actions[-1].startswith("take"))
    assert arrival.text.startswith("You arrive at loc ")
    [put] = [command for command in playing(env, arrival.actions[-1]).actions if " in/on " in command][:1]
    assert playing(env, put.replace("put", "move").replace("in/on", "to")).text == "Nothing happens."
    assert playing(env, put).text.startswith("You put")


@pytest.mark.parametrize("sink_type_counts", [True, False])
def test_both_variants_of_the_clean_rule_are_played(game, sink_type_counts):
    edit(game, "pddl_problem", " SinkBasinType)", " SinkType)")
    if not sink_type_counts:
        edit(game, "pddl_domain", "(receptacleType ?r SinkType)", ";(receptacleType ?r SinkType)")
    env = make("alfworld", data=game.parents[3])
    [task] = env.tasks()
    for place in env.reset(task.id).actions:
        takes = [c for c in playing(env, place).actions if c.startswith("take") and c.split()[1] in task.goal]
        if takes:
            break
    at_sink = playing(env, takes[0], "go to sinkbasin 1")
    assert any(command.startswith("clean") for command in at_sink.actions) == sink_type_counts


def test_the_verdict_comes_from_the_problem_and_not_from_the_wording(game):
    content = json.loads(game.read_bytes())
    content["pddl_problem"] = content["pddl_problem"].partition("(:goal")[0] + "(:goal (holdsAny agent1)))"
    game.write_text(json.dumps(content))
    env = make("alfworld", data=game.parents[3])
    places = env.reset("train/task/trial").actions
    take = next(c for place in places for c in playing(env, place).actions if c.startswith("take"))
    assert playing(env, take).done


@pytest.mark.parametrize(
    ("section", "old", "new", "message"),
    [
        ("pddl_domain", "(not (holdsAny ?a))", "", "domain is not one of.*env.engine to official"),
        ("pddl_problem", "(:goal", "(:goal (or (checked agent1)", "goal uses 'or'.*env.engine to official"),
        ("pddl_problem", "(:goal", "(:gaol", "is broken: .*lacks an :init or a :goal"),
        ("pddl_problem", "(atLocation agent1", "(checked", "is broken: .*exactly one agent"),
        ("grammar", '"intro"', '"outro"', "is broken: its grammar lacks 'intro'"),
        ("grammar", "action PutObject ", "action PutAway ", "is broken: its grammar lacks 'putobject'"),
        ("grammar", '"heatObject.feedback":', '"other":', "is broken: its grammar lacks 'heatObject.feedback'"),
        ("grammar", '"rhs": "TODO"', '"rhs": 3', "is broken: .*notImplemented"),
        ("grammar", "Your task is to", "Do", "is broken: .*no sentence"),
    ],
)
def test_a_game_that_cannot_be_played_is_named_before_anything_runs(game, section, old, new, message):
    edit(game, section, old, new)
    with pytest.raises(EnvrigError, match=f"game.tw-pddl.*{message}"):
        make("alfworld", data=game.parents[3]).tasks()


@pytest.mark.parametrize(
    "content",
    [b"", b'{"grammar": "cut o', b"[]", b"\xff\xfe\x00", b"[" * 99_999, b" " * 6_000_000],
    ids=["empty", "cut", "list", "binary", "deep", "huge"],
)
def test_a_file_that_is_no_game_is_named(tmp_path, content):
    (tmp_path / "train/task/trial").mkdir(parents=True)
    (tmp_path / "train/task/trial/game.tw-pddl").write_bytes(content)
    with pytest.raises(EnvrigError, match=r"trial/game\.tw-pddl is broken"):
        make("alfworld", data=tmp_path).tasks()


def test_games_that_the_official_loader_skips_are_skipped(game):
    root = game.parents[3]
    for name in ("with_movable_recep", "AppleSliced", "unsolvable"):
        shutil.copytree(root / "train/task", root / "train" / name)
    (root / "train/unsolvable/trial/game.tw-pddl").write_text(json.dumps({"solvable": False}))
    (root / "train/task/no_game").mkdir()
    assert [task.id for task in make("alfworld", data=root).tasks()] == ["train/task/trial"]


def test_a_tasks_version_follows_its_content_and_not_its_encoding(game):
    def version():
        return make("alfworld", data=game.parents[3]).tasks()[0].version

    first = version()
    game.write_text(json.dumps(json.loads(game.read_bytes()), indent=2), encoding="utf-8-sig", newline="\r\n")
    assert version() == first
    edit(game, "grammar", "You arrive", "You get")
    assert version() != first
