from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from toys import Counting, Scripted

import envrig
from envrig import Action, Contract, EnvrigError, Stage, Task, ToolEnvironment, ToolError, Verdict, tool
from envrig.core.sandbox import Sandbox
from envrig.core.splits import split_tasks
from envrig.experiment.custom.desk import Desk
from envrig.method.tasks import select_tasks
from envrig.params import EnvParams


class Address(BaseModel):
    city: str


class Shop(ToolEnvironment):
    def tasks(self):
        return [Task("only", "Ship it.")]

    def start(self, task, seed):
        self.shipped = None
        return "Open."

    @tool(ends=True)
    def ship(self, to: Address, count: Annotated[int, Field(gt=0)] = 1, json: Literal["air", "sea"] = "sea"):
        """Send a parcel.

        Args:
            to: Where it goes.
        """
        if to.city == "nowhere":
            raise ToolError("No such city.")
        self.shipped = 100 // (count - 2)
        return {"to": to, "count": count, "by": json}

    def verdict(self):
        return Verdict.of(self.shipped is not None)


def test_a_schema_comes_from_types_and_docstring():
    [ship] = Shop().tools()
    properties = ship.parameters["properties"]
    assert (ship.name, ship.description, ship.parameters["required"]) == ("ship", "Send a parcel.", ["to"])
    assert properties["to"]["description"] == "Where it goes."
    assert (properties["count"]["exclusiveMinimum"], properties["json"]["enum"]) == (0, ["air", "sea"])


@pytest.mark.parametrize(
    ("action", "said"),
    [
        (Action("shipp"), "Did you mean 'ship'?"),
        (Action.do("ship(count=3)"), 'Write this one as {"name": "ship", "args": {"count": 3}}'),
        (Action("ship"), "to: Field required"),
        (Action("ship", {"to": {"city": "Oslo"}, "count": 0}), "count: Input should be greater than 0"),
        (Action("ship", {"to": {"city": "Oslo"}, "speed": 1}), "speed: Extra inputs"),
        (Action("ship", {"to": {"city": "nowhere"}}), "No such city."),
    ],
)
def test_a_bad_call_is_an_observation_and_does_not_end_the_task(action, said):
    shop = Shop()
    shop.reset("only")
    seen = shop.step(action)
    assert said in seen.error
    assert not seen.done


def test_a_good_call_gets_typed_arguments_and_a_bug_in_a_tool_is_an_error():
    won = envrig.play(Scripted('ship(to={"city": "Oslo"}, count="3")'), Shop(), "only")
    assert (won.outcome, won.ending) == ("success", "done")
    assert won.steps[0].observation.text == '{"to":{"city":"Oslo"},"count":3,"by":"sea"}'
    assert "ZeroDivisionError" in envrig.play(Scripted('ship(to={"city": "Oslo"}, count=2)'), Shop(), "only").error


def test_a_tool_that_cannot_work_is_refused_by_name():
    with pytest.raises(EnvrigError, match="name='close'"):
        tool(Counting.close)

    with pytest.raises(EnvrigError, match=r"would hide the method task\(\)"):
        Shop().task = Task("only", "")

    class Untyped(Shop):
        @tool
        def pay(self, amount): ...

    with pytest.raises(EnvrigError, match="'amount' must be a named argument with a type hint"):
        Untyped().tools()


NAMES = st.from_regex(r"[a-z_]{1,6}", fullmatch=True)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(NAMES.filter(lambda name: name != "do"), st.dictionaries(NAMES, VALUES, max_size=3))
def test_a_call_is_written_alike_everywhere_and_reads_back(name, args):
    action = Action(name, args)
    assert Action.parse(str(action)) == action
    sandbox = Sandbox("test", "def filter_action(action, memory): return command_of(action)", 0, ["filter_action"])
    assert sandbox.call("filter_action", {"name": name, "args": args}) == str(action)
    sandbox.close()


@pytest.mark.parametrize("text", ["look", "f(1)", "f(a=)", "f(a=1 b=2)", "f(a=NaN)", "f(a=1) now", "f(a='x')"])
def test_other_text_is_no_call(text):
    assert Action.parse(text) is None


class Listed(Counting):
    def __init__(self, *tasks):
        self.tasks = lambda: list(tasks)


def test_tasks_without_splits_are_split_by_a_seeded_hash_that_a_new_task_does_not_disturb():
    splits = {task.id: task.split for task in split_tasks(Desk())}
    assert 25 < list(splits.values()).count("test") < 47
    assert all(splits[task.id] == task.split for task in split_tasks(Listed(*Desk().tasks()[40:])))
    assert splits != {task.id: task.split for task in split_tasks(Desk(), seed=1)}


def test_a_bridges_own_splits_stand_and_its_dev_split_is_for_tuning():
    env = Listed(Task("a", "g"), Task("b", "g"), Task("c", "g", "dev"), Task("d", "g", "exam"))
    rows = select_tasks(env, EnvParams(bridge="toy24", train_tasks=1))
    assert [(row.split, row.role) for row in rows] == [("train", "training"), ("dev", "dev"), ("exam", "held-out")]
    assert rows[1].task_id == "c"


COUNTED = Contract(
    code="""def filter_observation(observation, state, memory):
    memory["n"] = memory.get("n", 0) + 1
    return {"text": f"{observation['text']} #{memory['n']}"}"""
)


def test_a_saved_episode_is_restored_by_replay_with_what_its_contracts_remember():
    env = envrig.wrap(Counting(), Stage(actions=["up"]), COUNTED)
    env.reset("to-3")
    env.step("up")
    saved, then = env.snapshot(), env.step("up")
    env.reset("to-5")
    env.restore(saved)
    assert env.step("up") == then
    assert (then.text, len(env.steps)) == ("At 3. #3", 3)


def test_a_bridges_snapshot_spares_the_replay(monkeypatch):
    env = envrig.wrap(envrig.make("toy24"))
    env.step(env.reset("1-2-3-4").actions[0])
    saved, state = env.snapshot(), env.state()
    env.reset("4-4-4-4")
    monkeypatch.setattr(env.unwrapped, "step", lambda action: 1 / 0)
    env.restore(saved)
    assert env.state() == state == {"numbers": ["3", "3", "4"]}


def test_a_replay_that_goes_another_way_is_refused():
    env = envrig.wrap(Counting())
    env.reset("to-3")
    env.step("up")
    saved = env.snapshot()
    env.unwrapped.step = lambda action: envrig.Observation("Something else.")
    with pytest.raises(EnvrigError, match="cannot restore by replay"):
        env.restore(saved)


def test_toy24_needs_every_number_and_offers_solvable_hands_alone():
    env = envrig.make("toy24")
    assert len(env.tasks()) == 404
    assert "1-1-1-1" not in [task.id for task in env.tasks()]
    early = envrig.play(Scripted('combine(operation="multiply", a="3", b="8")'), env, "3-3-8-8")
    assert (early.outcome, early.steps[0].observation.text) == ("failure", "Numbers: 3, 8, 24.")
    moves = [("divide", "8", "3"), ("subtract", "3", "8/3"), ("divide", "8", "1/3")]
    actions = [Action("combine", dict(zip(("operation", "a", "b"), move, strict=True))) for move in moves]
    assert envrig.play(Scripted(*actions), env, "3-3-8-8").won


@pytest.mark.parametrize("typo", ["Train", "train ", "DEV", "Test"])
def test_a_split_that_is_nearly_another_is_refused(typo):
    with pytest.raises(EnvrigError, match=f"split is '{typo}'"):
        split_tasks(Listed(Task("a", "A", "train"), Task("b", "B", "test"), Task("c", "C", typo)))
