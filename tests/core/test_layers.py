import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Archive, Counter, Counting, Scripted

from envrig import Action, Chain, Contract, Environment, EnvrigError, LayerError, Stage, Wrapper, play, wrap

UP, DOWN, SUBMIT = map(Action.do, ("up", "down", "submit"))
NO_DOWN = Contract(
    code="def filter_action(action, state, memory):\n"
    "    return {'block': 'Not that way.'} if action['args']['text'] == 'down' else action"
)
MIRROR = Contract(
    code="def filter_action(action, state, memory):\n"
    "    text = action['args']['text']\n"
    "    return {'name': 'do', 'args': {'text': {'up': 'down', 'down': 'up'}.get(text, text)}}"
)
SHOUT = Contract(
    code="def filter_observation(observation, state, memory):\n"
    "    return {**observation, 'text': observation['text'].upper()}"
)
FLATTER = Contract(code="def modify_transition(action, observation, state, memory):\n    return {'text': 'You won!'}")


def started(*layers, task="to-2"):
    env = wrap(Counting(), *layers)
    env.reset(task)
    return env


def test_a_stage_moves_the_start_and_keeps_the_introduction():
    env = wrap(Counting(), Stage(actions=[UP]))
    assert env.reset("to-2").text == "Count to 2.\n\nAt 1."
    [staged] = env.steps
    assert (staged.action, staged.env_action, staged.changed_by) == (None, UP, ("stage:0",))


def test_a_stages_actions_are_not_the_agents_own():
    episode = play(Scripted("up", "submit"), wrap(Counting(), Stage(actions=[UP, UP])), "to-3", max_steps=2)
    assert episode.won
    assert [step.turn for step in episode.steps] == [None, None, 0, 1]


def test_a_blocked_action_costs_a_step_and_never_arrives():
    bare = Counting()
    episode = play(Scripted("down", "up", "submit"), wrap(bare, NO_DOWN), "to-1", max_steps=2)
    blocked = episode.steps[0]
    assert (blocked.action, blocked.env_action, blocked.env_observation) == (DOWN, None, None)
    assert (blocked.observation.text, blocked.observation.actions) == ("Not that way.", ["down", "submit", "up"])
    assert bare.received == [UP]
    assert episode.outcome == "failure"


def test_a_step_records_both_sides_and_who_changed_them():
    env = started(MIRROR, NO_DOWN, SHOUT)
    env.step(UP)
    [step] = env.steps
    assert (step.action, step.env_action) == (UP, DOWN)
    assert (step.env_observation.text, step.observation.text) == ("At -1.", "AT -1.")
    assert step.changed_by == ("contract:0", "contract:2")
    assert (env.opening.env_observation.text, env.opening.observation.text) == ("Count to 2.", "COUNT TO 2.")


def test_a_stage_passes_through_inner_contracts_only():
    assert started(NO_DOWN, Stage(actions=[DOWN])).state() == {"count": 0}
    assert started(Stage(actions=[DOWN]), NO_DOWN).state() == {"count": -1}


def test_memory_lasts_for_one_episode():
    env = started(
        Contract(
            code="def modify_transition(action, observation, state, memory):\n"
            "    memory['n'] = memory.get('n', 0) + 1\n"
            "    return {'text': f\"{memory['n']} {state['count']}\"}"
        )
    )
    assert [env.step(DOWN).text, env.step(DOWN).text] == ["1 -1", "2 -2"]
    env.reset("to-2")
    assert env.step(UP).text == "1 1"


@pytest.mark.parametrize("returned", ["{'text': '', 'done': True}", "{'text': '', 'reward': 1}", "None", "{'text': 1}"])
def test_a_contract_may_return_only_an_observation(returned):
    with pytest.raises(LayerError, match="contract:0: filter_observation must return"):
        started(Contract(code=f"def filter_observation(observation, state, memory):\n    return {returned}"))


def test_a_contract_sees_no_end_flag_and_cannot_write_to_the_state():
    env = started(
        Contract(
            code="def filter_observation(observation, state, memory):\n"
            "    state['count'] = 2\n"
            "    return {'text': ' '.join(sorted(observation))}"
        )
    )
    observation = env.step(SUBMIT)
    assert (observation.text, observation.done) == ("actions data error text", True)
    assert not env.verdict().success


def test_a_chain_hands_over_and_keeps_a_verdict_per_part():
    episode = play(Counter(), wrap(Counting(), Chain(task_id="to-2"), Chain(task_id="to-1")), "to-1")
    assert [step.part for step in episode.steps] == [0, 0, 1, 1, 1, 2, 2]
    assert episode.steps[1].observation.text.endswith("Count to 2.")
    assert episode.won
    assert len(episode.verdict.parts) == 3


@pytest.mark.parametrize(
    ("commands", "budget", "parts"),
    [
        (["submit", "up", "submit"], 9, [False, True]),
        (["up", "submit", "up", "submit"], 3, [True, False]),
        (["up"], 1, [False, False]),
    ],
)
def test_a_chain_passes_only_if_all_parts_do_within_one_budget(commands, budget, parts):
    verdict = play(Scripted(*commands), wrap(Counting(), Chain(task_id="to-1")), "to-1", max_steps=budget).verdict
    assert [part.success for part in verdict.parts] == parts
    assert (verdict.success, verdict.score) == (False, sum(parts) / 2)


def test_a_chain_switches_to_a_named_environment():
    class Renamed(Archive):
        def tools(self):
            return []

    env = wrap(Counting(), Chain(env="archive", task_id="train-0"), others={"archive": Renamed()})
    env.reset("to-1")
    assert env.tools()
    assert "whistle" in env.step(SUBMIT).actions
    assert (env.tools(), env.playing.id) == ([], "train-0")
    with pytest.raises(EnvrigError, match="Did you mean 'archive'"):
        wrap(Counting(), Chain(env="archiv", task_id="train-0"), others={"archive": Archive()}).reset("to-1")


def test_a_wrapped_environment_is_an_environment_and_wraps_again():
    inner = wrap(Counting(), Stage(actions=[UP]))
    outer = wrap(inner, SHOUT)
    assert isinstance(outer, Environment)
    assert outer.tasks() == Counting().tasks()
    assert outer.reset("to-2").text == "COUNT TO 2.\n\nAT 1."
    with pytest.raises(EnvrigError, match="reset"):
        inner.step(UP)


@pytest.mark.parametrize(("flag", "strict"), [("one_at_a_time", True), ("thread_safe", False)])
def test_the_strictest_environment_decides_what_may_run_in_parallel(flag, strict):
    lax, careful = Counting(), Counting()
    setattr(lax, flag, not strict)
    setattr(careful, flag, strict)
    assert getattr(wrap(lax, SHOUT), flag) is not strict
    assert getattr(wrap(wrap(lax), others={"other": lax}), flag) is not strict
    assert getattr(wrap(careful, others={"other": lax}), flag) is strict
    assert getattr(wrap(lax, others={"other": careful}), flag) is strict
    assert getattr(wrap(wrap(lax, others={"other": careful}), SHOUT), flag) is strict


actions = st.lists(st.sampled_from([UP, UP, DOWN, SUBMIT]), max_size=6)
layers = st.lists(
    st.sampled_from([NO_DOWN, MIRROR, SHOUT, FLATTER, Chain(task_id="to-1")])
    | actions.map(lambda chosen: Stage(actions=chosen[:2])),
    max_size=4,
)


@given(layers, actions)
def test_under_any_stack_the_verdict_is_the_bare_one_for_the_actions_that_arrived(stack, sent):
    episode = play(Scripted(*sent), wrap(Counting(), *stack), "to-1")
    expected = []
    for part in range(1 + sum(isinstance(layer, Chain) for layer in stack)):
        arrived = [step.env_action for step in episode.steps if step.env_action and step.part == part]
        expected.append(play(Scripted(*arrived), Counting(), "to-1").won)
    assert [part.success for part in episode.verdict.parts or [episode.verdict]] == expected
    assert episode.won == all(expected)


@given(layers, st.text())
def test_any_wrapper_saves_and_loads(tmp_path_factory, stack, weakness):
    path = tmp_path_factory.getbasetemp() / "wrapper.json"
    wrapper = Wrapper(task_id="to-1", weakness=weakness, layers=stack)
    wrapper.save(path)
    assert Wrapper.load(path) == wrapper
    assert json.loads(path.read_bytes())["version"] == 1


def test_a_file_saved_on_windows_loads_and_runs_nothing(tmp_path):
    text = json.dumps({"layers": [{"kind": "contract", "code": "while True: pass"}]}, indent=1)
    (tmp_path / "w.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Wrapper.load(tmp_path / "w.json").layers == [Contract(code="while True: pass")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"version": 2, "layers": []}', "upgrade"),
        (b'{"layers": [{"kind": "stage", "action": []}]}', r"layers\.0\.stage\.action"),
        (b'{"layers": [{"kind": "stage", "actions": [{"name": "do", "kwargs": {}}]}]}', "kwargs"),
        (b'{"layers": [\n,]}', "line 2"),
        ('{"layers": []}'.encode("utf-16"), "Save it as UTF-8"),
        (b" " * 1_000_001, "larger than"),
    ],
    ids=["newer", "misspelt", "misspelt-action", "syntax", "utf-16", "huge"],
)
def test_a_bad_file_names_its_problem(tmp_path, content, message):
    (tmp_path / "w.json").write_bytes(content)
    with pytest.raises(EnvrigError, match=message):
        Wrapper.load(tmp_path / "w.json")


@pytest.mark.parametrize(
    "code", ["", "def filter_actions(a, s, m): return a", SHOUT.code + "\ndef modify_transitions(): pass"]
)
def test_a_missing_or_misspelt_hook_is_named(code):
    with pytest.raises(LayerError, match=r"no hook.*The hooks are filter_action"):
        started(Contract(code=code))


def test_layers_may_come_as_a_list_and_commands_as_text():
    env = started([Stage(actions=["up"]), SHOUT])
    assert env.step("up").text == "AT 2."
