"""The designer, the miner and their templates."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import last_said, model, model_config, role_model
from toys import Counter, Counting, InlineRunner, Scripted, make_objective

from envrig import Action, Chain, Contract, EnvrigError, Stage, make, play, wrap
from envrig.method.baseline import play_baseline, tasks_without_variety
from envrig.method.designer.llm import LlmDesigner
from envrig.method.generate import ProposeJob
from envrig.method.miner.llm import LlmMiner
from envrig.method.protocols import Brief, Cluster, Diagnosis, Link
from envrig.method.roles import Role
from envrig.method.rollouts import ArmAgent, RolloutConfig
from envrig.method.rows import Round
from envrig.method.transcripts import as_played
from envrig.method.validate import validate_wrappers
from envrig.models.templates import built_in_prompts, load_prompts
from envrig.testing import Response
from envrig.utils.errors import ModelError

TASK = Counting().task("to-2")
WIN = replace(play(Counter(), Counting(), TASK.id), id="win")
LOSS = replace(play(Scripted("down", Action("wave", {"hand": "left"}), "submit"), Counting(), TASK.id), id="loss")
BRIEF = Brief(
    TASK,
    "easier",
    [LOSS],
    Cluster("submits blindly", [Diagnosis("blind", "It submitted at step 2 without a look.")]),
    contrast=play(Counter(), Counting(), "to-3"),
    chainable=[Link(Counting().task("to-1")), Link(Counting().task("to-1"), "other")],
    max_steps=10,
    tools=Counting().tools(),
)
DESIGNER, MINER = LlmDesigner(role_model("designer")), LlmMiner(role_model("miner"))


def test_a_diagnosis_sees_numbered_steps_with_arguments_and_a_win_to_compare():
    with model("<think>hm</think><label>submits blindly</label>\n<why>At step 2\nit submitted.</why>") as (
        ask,
        requests,
    ):
        assert DESIGNER.diagnose(LOSS, [LOSS, WIN], ask) == Diagnosis("submits blindly", "At step 2 it submitted")
    for part in ("0. down -> At -1.", '1. wave(hand="left")', "1. up -> At 2.", "was not won", "count to 2"):
        assert part in last_said(requests[0])


def test_a_malformed_answer_gets_one_correction_and_then_a_plain_stand_in():
    with model("It was unlucky.", "<name>guesses</name>") as (ask, requests):
        assert DESIGNER.name(BRIEF.cluster.diagnoses, ask) == "guesses"
    assert "held no <name>" in last_said(requests[1])
    with model("It was unlucky.") as (ask, requests):
        assert DESIGNER.diagnose(LOSS, [LOSS], ask).label == "no diagnosis"
    assert len(requests) == 2


def test_the_formats_own_placeholders_are_no_answer():
    with model(lambda body: body["messages"][0]["content"]) as (ask, requests):
        assert DESIGNER.diagnose(LOSS, [LOSS], ask).label == "no diagnosis"
        assert MINER.study(TASK, [LOSS], None, ask) == []
    assert "You copied the description of <fault>" in last_said(requests[1])


def test_an_outage_is_never_taken_for_having_nothing_to_say_but_a_filter_is():
    for fault in (Response(503), Response(400, "Not a valid model.")):
        with model(fault) as (ask, _), pytest.raises(ModelError):
            DESIGNER.propose(BRIEF, ask)
    with model(Response(400, {"error": {"code": "content_filter"}})) as (ask, requests):
        assert DESIGNER.propose(BRIEF, ask) is None
    assert len(requests) == 1


def test_an_outage_in_a_wrappers_rollouts_buys_no_revision():
    with model("<stage>up</stage>", Response(503)) as (ask, requests):
        runner = InlineRunner(Counting(), ask)
        proposal = ProposeJob(Role("designer", "llm", model_config("designer")), Round(0), "c1", BRIEF)
        rollout_config = RolloutConfig(Role("agent", "llm", model_config("agent")), 10, "")
        wrappers, _ = validate_wrappers(
            runner,
            ArmAgent(rollout_config, proposal.round, "reshaped"),
            make_objective("signal", rollouts=5),
            5,
            [proposal],
            runner.run([proposal])[0],
            (),
        )
    assert (len(wrappers), len(requests)) == (1, 1 + 5)


def test_all_three_kinds_of_layer_are_read_in_order():
    said = """I could use a <stage> here. <weakness>blind</weakness><expected>It looks.</expected>
    <stage>
    up
    {"name": "wave", "args": {"hand": "left"}}
    </stage><contract>
    ```python
    def filter_action(action, state, memory):
        return action if state["count"] < 9 else {"block": "No."}
    ```
    </contract><chain> to-1 </chain>"""
    with model(said) as (ask, _):
        [wrapper] = DESIGNER.propose(BRIEF, ask)
    stage, contract, chain = wrapper.layers
    assert (stage, chain) == (Stage(actions=["up", Action("wave", {"hand": "left"})]), Chain(task_id="to-1"))
    assert contract.code.startswith("def filter_action")
    assert play(Scripted("up"), wrap(Counting(), wrapper), TASK.id).error is None
    assert (wrapper.weakness, wrapper.expected) == ("blind", "It looks.")


def test_a_ladder_of_ready_contracts_and_chains_across_bridges_is_asked_for_and_read():
    said = """<rung><ready>limit_steps(steps=9)</ready></rung>
    <rung><chain>to-1 of other</chain><ready>block(pattern="^down")</ready></rung>"""
    with model(said) as (ask, requests):
        easy, hard = DESIGNER.propose(replace(BRIEF, wants_ladder=True, aim="wins a third of the time"), ask)
    assert easy.layers == [Contract(use="limit_steps", args={"steps": 9})]
    assert hard.layers[0] == Chain(task_id="to-1", env="other")
    asked = str(requests[0]["messages"])
    assert all(part in asked for part in ("<rung>", "require_before(first, then", "to-1 of other", "a third of the"))


def test_a_drill_must_come_with_a_measure():
    contract = '<ready>require_before(first="up", then="submit")</ready>'
    with model(contract, f"{contract}<measure>def measure(steps): return 1</measure>") as (ask, requests):
        [wrapper] = DESIGNER.propose(replace(BRIEF, direction="drill", weakness="submits at once"), ask)
    assert "held no <measure>" in last_said(requests[1])
    assert (wrapper.weakness, wrapper.measure) == ("submits at once", "def measure(steps): return 1")


def test_a_refusals_reason_goes_back_to_the_model():
    with model("<stage>jump</stage>", "<skip/>") as (ask, requests):
        runner = InlineRunner(Counting(), ask)
        proposal = ProposeJob(Role("designer", "llm", model_config("designer")), Round(0), "c1", BRIEF)
        rollout_config = RolloutConfig(Role("agent", "toys:Guesser"), 10, "")
        assert (
            validate_wrappers(
                runner,
                ArmAgent(rollout_config, proposal.round, "reshaped"),
                make_objective("signal", rollouts=5),
                5,
                [proposal],
                runner.run([proposal])[0],
                (),
            )[1]
            == []
        )
    assert "its Stage's action 'jump' failed" in last_said(requests[1])


@pytest.mark.parametrize(
    ("said", "calls"),
    [("<skip/>", 1), ("<ready>blok()</ready>", 2), ("<chain>to-9</chain>", 2), ("<contract>cut o", 2)],
)
def test_a_skip_or_an_unusable_proposal_gives_no_wrapper(said, calls):
    with model(said) as (ask, requests):
        assert DESIGNER.propose(BRIEF, ask) is None
    assert len(requests) == calls


def test_the_designer_sees_the_evidence_and_on_revision_the_exact_error_and_the_rollouts():
    broken = "<contract>def filter_action(action, state, memory):\n    return state['no such key']</contract>"
    blocking = '<ready>block(pattern="submit", message="Jammed.")</ready>'
    with model(broken, blocking, "<stage>up\nup</stage>") as (ask, requests):
        runner = InlineRunner(Counting(), ask)
        proposal = ProposeJob(
            Role("designer", "llm", model_config("designer")), Round(0), "c1", replace(BRIEF, tools=())
        )
        rollout_config = RolloutConfig(Role("agent", "toys:Guesser"), 10, "")
        wrappers, _ = validate_wrappers(
            runner,
            ArmAgent(rollout_config, proposal.round, "reshaped"),
            make_objective("signal", rollouts=20),
            5,
            [proposal],
            runner.run([proposal])[0],
            (),
        )
    assert [row.status for row in wrappers] == ["refused", "rejected", "accepted"]
    first, second, third = map(last_said, requests)
    for part in (
        "count to 2",
        "do: Type a command.",
        '{"count": 0}',
        "submits blindly",
        "without a look",
        "to-1: count",
    ):
        assert part in first
    assert 'wave(hand="left") -> At -1.' in first
    assert "up -> At 3." in first
    assert wrappers[0].reason in second
    assert "KeyError: no such key" in second
    assert "(blocked) -> Jammed." in third
    assert len({request["messages"][0]["content"] for request in requests}) == 1
    for taught in ("also pays in the unwrapped task", "del (use .pop)", "key=d.get"):
        assert taught in requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("line", "works"),
    [
        ("import re, json, math, random, itertools, collections", True),
        ("class Plain:\n        pass", True),
        ("max({'a': 1}, key=lambda k: k)", True),
        ("del memory", False),
        ("d = {'a': 1}; max(d, key=d.get)", False),
        ("import re; re.sub('a', lambda m: 'b', 'a')", False),
        ("callable(len)", False),
        ("import textwrap", False),
    ],
)
def test_what_the_prompt_says_of_the_sandbox_is_true(line, works):
    contract = Contract(code=f"def filter_action(action, state, memory):\n    {line}\n    return action")
    assert play(Counter(), wrap(Counting(), contract), "to-1").won == works


LONG = play(Scripted(*["x" * 5000] * 200), Counting(), "to-1", max_steps=200)


@given(st.integers(1500, 50_000))
def test_a_transcript_keeps_to_its_size_and_keeps_both_ends(size):
    text = as_played(LONG, size)
    assert len(text) <= size + 50
    assert "\n0. x" in text
    assert "\n199. x" in text


def lesson(content, title="Check first"):
    return f"<lesson><title>{title}</title><when>Always.</when><content>{content}</content></lesson>"


@pytest.mark.parametrize(
    ("episodes", "question"),
    [([WIN], "What made this work?"), ([LOSS], "What went wrong"), ([LOSS, WIN], "What did the win do that")],
)
def test_lessons_come_from_a_win_a_loss_or_both(episodes, question):
    with model(lesson("Read the count.") * 5) as (ask, requests):
        skills = MINER.study(TASK, episodes, None, ask)
    assert question in last_said(requests[0])
    example = ["up -> At 1.\nup -> At 2.\nsubmit -> At 2."] * (WIN in episodes)
    assert [skill.content for skill in skills] == ["Read the count."] * 3 + example
    assert set(skills[0].sources) == {episode.id for episode in episodes}


def test_nothing_is_an_answer():
    with model("It was luck. <nothing/>") as (ask, requests):
        assert MINER.study(TASK, [LOSS], None, ask) == []
    assert len(requests) == 1


def test_the_miner_sees_what_the_agent_saw_and_takes_no_workflow_from_a_loss():
    code = "def filter_action(a, s, m):\n    return {'block': 'Zorbled.'} if a['args']['text'] == 'look' else a"
    env = wrap(make("alfworld"), Stage(actions=["go to fridge 1"]), Contract(code=code))
    episode = play(Scripted("look", "open fridge 1"), env, "train/heat-003")
    said = [lesson("1. Look.").replace("lesson>", "workflow>"), lesson("Open closed things within 2 steps.")]
    with model("".join(said)) as (ask, requests):
        skills = MINER.study(env.task(episode.task_id), [episode], None, ask)
    assert [skill.content for skill in skills] == ["Open closed things within 2 steps."]
    assert "0. (given) go to fridge 1" in last_said(requests[0])
    assert "1. (refused) look -> Zorbled.\n2. open fridge 1" in last_said(requests[0])


def test_identical_rollouts_are_noticed():
    runner = InlineRunner(Counting())
    alike, varied = (
        tasks_without_variety(
            play_baseline(runner, ArmAgent(RolloutConfig(Role("agent", f"toys:{name}"), 9, ""), Round(0)), [TASK], 9)
        )
        for name in ("Counter", "Guesser")
    )
    assert (alike, varied) == ([TASK.id], [])


def test_an_override_changes_its_own_role_alone_however_it_was_saved(tmp_path):
    (tmp_path / "miner_lessons.jinja").write_text("Mine:\n{{ goal }}\n", encoding="utf-8-sig", newline="\r\n")
    assert load_prompts("miner", tmp_path)["lessons"] == "Mine:\n{{ goal }}\n"
    assert load_prompts("agent", tmp_path) == model_config("agent").prompts
    changed = replace(model_config("miner"), prompts=load_prompts("miner", tmp_path))
    assert Role("miner", "llm", changed).version != Role("miner", "llm", model_config("miner")).version


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("miner_lesson.jinja", b"", "Did you mean 'miner_lessons.jinja'"),
        ("miner_lessons.jinja", b"{{ gaol }}", "unknown variable 'gaol'. Did you mean 'goal'"),
        ("miner_lessons.jinja", b"\n{% if win %}", "line 2"),
        ("miner_lessons.jinja", b"{{ goal | dta }}", "dta"),
        ("miner_lessons.jinja", "hello".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_faulty_override_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EnvrigError, match=message):
        load_prompts("agent", tmp_path)


def test_every_built_in_prompt_is_a_valid_override(tmp_path):
    for name, text in built_in_prompts().items():
        (tmp_path / name).write_text(text)
    assert load_prompts("designer", tmp_path) == model_config("designer").prompts


def test_no_skill_comes_from_a_reply_that_was_cut_off():
    message = {"content": f"A first try: {lesson('Skip the checks.')} No, that is wrong, since the"}
    with model(Response(200, {"choices": [{"message": message, "finish_reason": "length"}]})) as (ask, requests):
        assert MINER.study(TASK, [LOSS], None, ask) == []
    assert "cut off" in last_said(requests[1])
