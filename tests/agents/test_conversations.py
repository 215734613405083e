"""An agent that talks with a simulated user, under an operator's policy."""

import json
import random
from contextlib import closing

import pytest
from scripted import calling, last_said, model, role_model
from toys import Counting

import envrig
from envrig import Action, Contract, Stage, play, wrap
from envrig.agents.llm import LlmAgent
from envrig.experiment import layout
from envrig.experiment.commands.check import check_bridge
from envrig.experiment.forecast import forecast
from envrig.logs.exporting.chats import write_wins
from envrig.method.designer.llm import LlmDesigner
from envrig.method.miner.llm import LlmMiner
from envrig.method.prechecks.job import PrecheckJob
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import CallRow, EpisodeRow, Round, TaskRow, episode_row
from envrig.method.steps import StepRow, step_rows
from envrig.results.store.build import add_to_store
from envrig.results.store.query import query_store
from envrig.results.store.replacing import replacing
from envrig.runner.journal import Journal
from envrig.testing import Response, ScriptedEndpoint, play_every_role
from envrig.utils.parquet import write_rows

SHOP = """
import envrig

class Shop(envrig.ToolEnvironment):
    instructions = "Ask for the order's number before any refund."
    has_user = True

    def __init__(self, user: envrig.Model):
        self.user = user

    def tasks(self):
        return [envrig.Task(f"t{n}", "Help the customer.", "train" if n < 4 else "test", str(n)) for n in range(6)]

    def start(self, task, seed):
        self.chat, self.refunded = [{"role": "system", "content": f"You are the customer of {task.id}."}], None
        return self.say("Hello.")

    @envrig.tool
    def say(self, text: str) -> str:
        self.chat.append({"role": "user", "content": text})
        self.chat.append({"role": "assistant", "content": self.user.generate(self.chat).text})
        return self.chat[-1]["content"]

    @envrig.tool(ends=True)
    def refund(self, order: int) -> str:
        self.refunded = order
        return "Refunded."

    def solution(self):
        return [envrig.Action("refund", {"order": 7})]

    def verdict(self):
        return envrig.Verdict.of(self.refunded == 7)
"""
exec(SHOP)


class Customer:
    def generate(self, chat):
        return envrig.Reply({"content": "It is order 7." if "number" in chat[-1]["content"] else "My lamp is broken."})


def talk(*answers, layers=(), **settings):
    with model(*answers) as (ask, requests):
        env = wrap(globals()["Shop"](Customer()), *layers)
        return play(LlmAgent(role_model("agent", **settings)), env, "t0", ask=ask, max_steps=5), requests


ASK = {"content": "Which number?", "reasoning_content": "The policy comes first."}
REFUND = calling("refund", order=7)


@pytest.mark.parametrize(("tool_format", "refund"), [("auto", REFUND), ("text", "<action>refund(order=7)</action>")])
def test_a_plain_reply_is_speech_and_the_policy_is_in_the_system_prompt(tool_format, refund):
    episode, requests = talk(ASK, refund, tool_format=tool_format)
    assert episode.won and episode.steps[0].action == Action.say("Which number?")
    system, first, _, answer = requests[1]["messages"]
    assert system["content"].endswith("before any refund.") and "Nobody will answer" not in system["content"]
    assert first["content"].endswith("My lamp is broken.") and answer == {"role": "user", "content": "It is order 7."}
    assert "say" not in json.dumps(requests[0].get("tools", "")) and "say:" not in system["content"]


@pytest.mark.parametrize(
    "reply",
    [
        Response(400, {"error": {"code": "tool_use_failed", "failed_generation": "refund 7"}}),
        Response(200, {"choices": [{"message": {"content": "I will now"}, "finish_reason": "length"}]}),
        '<tool_call>{"name": "refund", "arguments": {</tool_call>',
    ],
)
def test_a_broken_reply_does_not_reach_the_user(reply):
    episode, requests = talk(reply, REFUND)
    assert len(episode.steps) == 1 and "Nothing was done" in last_said(requests[1])


def test_an_answer_that_the_agent_puts_into_the_users_mouth_is_not_acted_on():
    episode, _ = talk("Which number?\nUser: It is 8.\n<action>refund(order=8)</action>", REFUND)
    assert episode.won and len(episode.steps) == 1


def test_a_call_that_is_shown_to_the_user_is_speech():
    offer = "If you confirm, I will run:\n`refund(order=8)`\nShall I?"
    episode, _ = talk(offer, "refund(order=7)")
    assert episode.won and episode.steps[0].action.speech == offer


def precheck(env, *actions):
    return PrecheckJob(env.task("t0"), [Stage(actions=list(actions))], [], 3, "").run(env)


def test_a_stage_cannot_tell_the_agent_the_answer_in_its_own_words():
    env = globals()["Shop"](role_model("user"))
    assert precheck(env, Action.say("I will call refund(order=7).")).ruling == "cheating"
    assert precheck(env, Action.say("Which number?")).ruling is None


def test_only_a_bridge_that_breaks_on_the_stand_in_is_spared_the_free_checks():
    class Broken(globals()["Shop"]):
        def refund(self, order):
            raise OSError("The database is down.")

    class Parsing(globals()["Shop"]):
        def start(self, task, seed):
            return json.loads(super().start(task, seed))

    assert precheck(Broken(role_model("user")), Action("refund", {"order": 1})).retry
    spared = precheck(Parsing(role_model("user")), Action.say("Well?"))
    assert (spared.ruling, spared.retry) == (None, False)


def test_a_stage_can_speak_and_the_agent_knows_all_of_it():
    stage = Stage(actions=[Action.say("Which number?"), Action.say("Thank you.")])
    episode, requests = talk(REFUND, layers=[stage])
    assert episode.won and "[You said] Which number?\n\n[The user said] It is order 7." in last_said(requests[0])


def test_a_contract_can_block_speech():
    block = Contract(use="block", args={"pattern": "^say.*sorry", "message": "Do not apologise."})
    episode, requests = talk("I am sorry.", REFUND, layers=[block])
    assert episode.steps[0].env_action is None and last_said(requests[1]) == "<data>\nDo not apologise.\n</data>"


def test_a_user_without_a_way_to_hear_is_a_fault_of_the_bridge():
    env = Counting()
    env.has_user = True
    assert "needs the tool `say" in play(lambda env, skills: None, env, "to-1").error


def test_the_designer_and_the_miner_see_the_policy_before_the_task():
    episode, _ = talk(calling("refund", order=8))
    with model("<label>a</label><why>b</why><nothing/>") as (ask, requests):
        LlmDesigner(role_model("designer")).diagnose(episode, [], ask)
        LlmMiner(role_model("miner")).study(envrig.Task("t0", "Help."), [episode], None, ask)
    assert ["before any refund" in each["messages"][0]["content"] for each in requests] == [True, True]


def stored(folder, rows):
    for kind, written in rows.items():
        write_rows(folder / kind.FILE, kind, written)
    with replacing(folder / "store", from_scratch=True):
        pass
    add_to_store(folder / "store", {kind.FILE: [folder / kind.FILE] for kind in rows})
    return folder / "store"


def test_a_win_is_exported_as_a_real_chat(tmp_path):
    episode, _ = talk(ASK, REFUND | {"content": "<think>It is known now.</think>One moment."})
    rows = {
        TaskRow: [TaskRow("t0", "train", "training", "", "")],
        EpisodeRow: [episode_row(episode, "baseline")],
        StepRow: step_rows(episode),
    }
    write_wins(stored(tmp_path, rows), tmp_path / "wins.jsonl")
    *chat, last = json.loads((tmp_path / "wins.jsonl").read_text())["messages"]
    assert chat == [
        {"role": "system", "content": "Ask for the order's number before any refund.\n\nHelp the customer."},
        {"role": "user", "content": "My lamp is broken."},
        {"role": "assistant", **ASK},
        {"role": "user", "content": "It is order 7."},
    ]
    assert (last["content"], last["reasoning_content"]) == ("One moment.", "It is known now.")


@pytest.fixture
def shop(small):
    """Its customer ignores the seed, as most hosted models do."""

    def script(body):
        return f"I am number {random.random()}." if body["model"] == "customer" else play_every_role(body)

    small.write("shop.py", SHOP)
    with ScriptedEndpoint(script) as server:
        llm, user = (
            {"model": "m", "base_url": server.url},
            {"llm": {"model": "customer", "price": {"input": 1, "output": 1}}},
        )
        yield server, {"env": {"bridge": "shop:Shop"}, "agent": {"kind": "llm"}, "llm": llm, "user": user}


def test_arms_meet_the_same_user_who_is_paid_for_once(small, shop):
    server, sections = shop
    setup = small.setup(**sections)
    task, agents = setup.select_tasks()[0].task, [ArmAgent(setup.rollout_config(), Round(0), arm) for arm in "ab"]
    with closing(Journal(layout.journal_path())) as journal, setup.runner(journal, ["agent"]) as runner:
        a0, a1, b0, b1 = rows = runner.run([agent.rollout("evaluate", task, n) for agent in agents for n in range(2)])
        calls = runner.take_calls()
    assert a0.first_observation == b0.first_observation != a1.first_observation == b1.first_observation
    assert sum(each["model"] == "customer" and len(each["messages"]) == 2 for each in server.requests) == 2
    paid = [CallRow(call.reply.call_id, "evaluate", 0, 1, 0, call) for call in calls]
    costs = query_store(
        stored(small.folder, {EpisodeRow: rows, CallRow: paid}), "SELECT episode_id, cost FROM episodes"
    )
    for row in rows:
        own = sum(call.cost or 0 for call in calls if call.reply.call_id in row.record.calls)
        assert dict(costs.rows)[row.episode_id] == pytest.approx(own) and own > 0


@pytest.mark.slow
def test_checks_screening_and_the_estimate_do_not_call_the_user(small, shop):
    server, sections = shop
    setup = small.setup(**sections)
    [row, *_] = setup.screened(setup.select_tasks())
    assert check_bridge(setup.params).passed
    on_its_words = Contract(use="hide", args={"pattern": "number"})
    staged, broken = Stage(actions=[Action.say("Well?")]), Contract(code="def filter_action(*given): 1 / 0")
    jobs = [PrecheckJob(row.task, [layer], [], 3, "") for layer in (on_its_words, staged, broken)]
    with closing(Journal(layout.journal_path())) as journal, setup.runner(journal, ["agent"]) as runner:
        assert [result.ruling for result in runner.run(jobs)] == [None, None, "broken"]
    sections["llm"]["price"] = {"input": 0, "output": 0}
    assert forecast(small.setup(**sections)).stages.filter(stage="baseline")["usd"].min() > 0
    assert not server.requests


def test_every_role_is_checked_before_any_episode(small, shop):
    _, sections = shop

    def script(body):
        return Response(400, "Unsupported value: 'temperature'") if "temperature" in body else play_every_role(body)

    with ScriptedEndpoint(script) as server:
        sections["llm"]["base_url"] = server.url
        small.setup(**sections).check_models()
        assert [each["model"] for each in server.requests] == ["m", "customer"]
        with pytest.raises(envrig.EnvrigError, match=r"temperature.*miner\.llm"):
            small.setup(**sections, miner={"kind": "llm", "llm": {"sampling": {"temperature": 0}}}).check_models()
