"""The ready Contracts, around the tools of a live agent."""

import asyncio
import inspect
from datetime import date

import psutil
import pytest
from pydantic import ValidationError
from toys import Counting

from envrig import Contract, EnvrigError, Guard, LayerError, Stage, Wrapper, wrap


def guard(*contracts):
    return Guard(Wrapper(layers=[Stage(actions=["ignored"]), *contracts]))


@pytest.mark.parametrize(
    ("use", "args", "commands", "answers"),
    [
        ("require_before", {"first": "^test", "then": "^submit", "again_after": "^edit", "message": "no"},
         "submit test edit submit test submit", "no test edit no test submit"),
        ("block", {"pattern": "^rm", "message": "no"}, "rm form", "no form"),
        ("hide", {"pattern": r"\d+", "replacement": "#"}, "a1b22 c", "a#b# c"),
        ("shorten", {"characters": 2}, "ab abc", "ab ab [cut]"),
        ("fail_once", {"pattern": "^o", "message": "no"}, "a open open", "a no open"),
        ("forbid_repeats", {"message": "no"}, "a b a", "a b no"),
        ("forbid_repeats", {"message": "no", "within": 1}, "a a b a", "a no b a"),
        ("limit_steps", {"steps": 2, "message": "no"}, "a b c", "a b no"),
    ],
)  # fmt: skip
def test_each_ready_contract_does_what_it_says(use, args, commands, answers):
    with Guard(Wrapper(layers=[Contract(use=use, args=args)]), allow_harder=use == "fail_once") as guarded:
        said = [guarded.call("do", {"text": each}, lambda name, args: args["text"]) for each in commands.split()]
    assert " ".join(said) == answers


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"use": "block", "args": {"pattern": "("}}, "not a regular expression"),
        ({"use": "block", "args": {"patern": "a"}}, "patern"),
        ({"use": "block", "code": "x"}, "either code"),
        ({}, "either code"),
    ],
)
def test_a_bad_ready_contract_is_refused_when_it_is_written(fields, message):
    with pytest.raises(ValidationError, match=message):
        Contract(**fields)


def test_an_argument_stays_text_in_the_code():
    message = "'''\"\"\"\nraise ValueError\\"
    assert guard(Contract(use="block", args={"pattern": "", "message": message})).call("f", {}, None) == message


def test_guarded_functions_keep_their_signatures_their_arguments_and_their_results():
    guarded, ran = guard(Contract(use="require_before", args={"first": "^look", "then": "^pay"})), []

    @guarded.tool
    def look(day: date) -> dict:
        """Look."""
        return {"day": day}

    @guarded.tool
    async def pay(amount: int, note: str = "") -> int:
        ran.append(amount)
        return amount

    assert (look.__doc__, list(inspect.signature(pay).parameters)) == ("Look.", ["amount", "note"])
    assert asyncio.run(pay(5)) == "Something else has to be done first."
    assert look(date(2020, 1, 1)) == {"day": date(2020, 1, 1)}
    assert asyncio.run(pay(amount=6)) == 6
    guarded.reset()
    asyncio.run(pay(7))
    assert ran == [6]


def test_a_call_that_raised_does_not_count_as_done():
    guarded = guard(Contract(use="require_before", args={"first": "^look", "then": "^pay", "message": "no"}))
    with pytest.raises(ZeroDivisionError):
        guarded.call("look", {}, lambda name, args: 1 / 0)
    assert guarded.call("pay", {}, None) == "no"


@pytest.mark.parametrize(
    ("result", "answer"),
    [("Error: no such customer", "no"), ({"error": "unknown"}, "no"), ({"error": None}, "paid"), ("No error.", "paid")],
)
def test_a_returned_error_counts_as_it_does_in_a_log(result, answer):
    guarded = guard(Contract(use="require_before", args={"first": "^look", "then": "^pay", "message": "no"}))
    assert guarded.call("look", {}, lambda name, args: result) == result
    assert guarded.call("pay", {}, lambda name, args: "paid") == answer
    with pytest.raises(EnvrigError, match=r"json\.loads"):
        guarded.call("pay", '{"sum": 1}', None)


def test_contracts_stack_as_in_an_episode_and_may_rewrite_a_call():
    capped = Contract(code="def filter_action(a, state, m): return {'name': a['name'], 'args': {'n': state['cap']}}")
    layers = [Contract(use="block", args={"pattern": "n=99", "message": "never 99"}), capped]
    cap = {"cap": 3}
    guarded = Guard(Wrapper(layers=[*layers, Contract(use="hide", args={"pattern": "99"})]), state=lambda: cap)
    assert guarded.call("pay", {"n": 99}, lambda name, args: args) == {"n": 3}
    cap["cap"] = 99
    assert guarded.call("pay", {"n": 1}, None) == "never "


TRACED = Contract(
    code="""
def filter_action(action, state, memory):
    memory["hooks"] = ["action"]
    return {"block": "no"} if command_of(action) == "down" else action

def modify_transition(action, observation, state, memory):
    memory["hooks"].append("transition")
    return observation

def filter_observation(observation, state, memory):
    return {"text": " ".join(memory.get("hooks", []) + ["observation"])}
"""
)


@pytest.mark.parametrize(
    ("command", "hooks"), [("up", "action transition observation"), ("down", "action observation")]
)
def test_a_guard_and_an_episode_call_the_same_hooks_in_the_same_order(command, hooks):
    with guard(TRACED) as guarded, wrap(Counting(), TRACED) as env:
        env.reset("to-1")
        assert guarded.call("do", {"text": command}, lambda name, args: "ok") == env.step(command).text == hooks


def test_a_contract_that_breaks_lets_nothing_through():
    guarded = guard(Contract(code="def filter_action(action, state, memory): return action['args']['missing']"))
    for _ in range(2):
        with pytest.raises(LayerError, match="KeyError"):
            guarded.call("pay", {}, None)
    with pytest.raises(EnvrigError, match="no Contract"):
        guard()
    with pytest.raises(EnvrigError, match=r"Wrapper\(layers="):
        Guard(Contract(use="forbid_repeats"))


def test_a_pattern_sees_defaults_and_one_order_of_arguments():
    guarded = guard(
        Contract(use="block", args={"pattern": "force=true", "message": "no"}), Contract(use="forbid_repeats")
    )

    @guarded.tool
    def wipe(path, force=True, **more):
        return more

    assert wipe("a") == "no"
    assert wipe("a", False, x=1, y=2) == {"x": 1, "y": 2}
    assert wipe(y=2, x=1, force=False, path="a") == "You have done that already."
    with pytest.raises(EnvrigError, match="by name"):
        guarded.tool(lambda *paths: None)


def test_an_edit_that_raised_still_calls_for_new_tests():
    args = {"first": "^test", "then": "^submit", "again_after": "^edit", "message": "no"}
    guarded = guard(Contract(use="require_before", args=args))
    guarded.call("test", {}, lambda name, args: "ok")
    with pytest.raises(ZeroDivisionError):
        guarded.call("edit", {}, lambda name, args: 1 / 0)
    assert guarded.call("submit", {}, None) == "no"


def test_curly_quotes_in_a_wrapper_file_are_named(tmp_path):
    (tmp_path / "w.json").write_text("{\u201clayers\u201d: []}", encoding="utf-8")
    with pytest.raises(EnvrigError, match=r"line 1 column 2.* curly quotes"):
        Guard(tmp_path / "w.json")


@pytest.mark.parametrize(
    ("use", "args", "about"),
    [
        ("fail_once", {"pattern": "^refund"}, {}),
        ("limit_steps", {"steps": 3}, {"task_id": "ticket-1"}),
        ("block", {"pattern": "^look"}, {"harder": True}),
    ],
)
def test_what_only_makes_a_task_harder_is_refused(use, args, about, tmp_path):
    Wrapper(layers=[Contract(use=use, args=args)], **about).save(tmp_path / "w.json")
    with pytest.raises(EnvrigError, match=f"{use}.* only makes a task harder.*export guards"):
        Guard(tmp_path / "w.json")
    assert Guard(tmp_path / "w.json", allow_harder=True).call("pay", {}, lambda name, args: "ok") == "ok"


def ok(name, args):
    return "ok"


def read_first(**more):
    return Wrapper(layers=[Contract(use="require_before", args={"first": "^get", "then": "^cancel"} | more)])


@pytest.mark.parametrize(
    ("more", "read", "same", "other"),
    [
        ({}, {"order_id": "A"}, {"order_id": "A", "why": "late"}, {"order_id": "B"}),
        ({}, {"order": "A", "why": "to see"}, {"order": "A", "why": "late"}, {"order": "B"}),
        ({}, {"number": 7, "amount": 50}, {"number": "7", "amount": 20}, {"number": 8}),
        ({}, {"amount": 5, "order_id": "#W 1"}, {"amount": 2, "order_id": "#W 1"}, {"order_id": "#W 2"}),
        ({}, {"order": 1001}, {"order_id": 1001}, {"orderId": 1002}),
        ({"same": ["name"]}, {"name": "A b"}, {"name": "A b"}, {}),
        ({"same": {"order": "id"}}, {"id": "A"}, {"order": "A"}, {"order": "B", "id": "A"}),
    ],
)
def test_reading_one_order_unlocks_no_other(more, read, same, other):
    guarded = Guard(read_first(**more))
    guarded.call("get_order", read, ok)
    guarded.call("get_order", dict.fromkeys(read, "C3"), ok)
    assert [guarded.call("cancel", args, ok) == "ok" for args in (same, other)] == [True, False]


def test_arguments_can_be_left_unmatched():
    guarded = Guard(read_first(same=[]))
    guarded.call("get_order", {"order_id": "A"}, ok)
    assert guarded.call("cancel", {"order_id": "B"}, ok) == "ok"


def test_a_saved_memory_goes_on_in_a_new_guard_of_the_same_contracts_alone():
    first = Guard(read_first())
    first.call("get_order", {"order_id": "A'\n"}, ok)
    saved = first.save()
    for memory, allowed in ((saved, True), (saved.encode(), True), (None, False)):
        assert (Guard(read_first(), memory=memory).call("cancel", {"order_id": "A'\n"}, ok) == "ok") == allowed
    with pytest.raises(EnvrigError, match="saved under other Contracts"):
        Guard(read_first(same=[]), memory=saved)
    assert Guard(read_first(message="no"), memory=saved).call("cancel", {"order_id": "B"}, ok) == "no"
    for broken in ("", saved[:-3], saved.replace("{'done'", "__import__('os') or {'done'"), {"done": []}):
        with pytest.raises(EnvrigError, match=r"that Guard\.save\(\)"):
            Guard(read_first(), memory=broken)


COUNTING = """import random
calls = []
def filter_action(action, state, memory):
    calls.append(random.random())
    memory.setdefault((1, 2), set()).add(len(calls))
    return {"block": str([len(set(calls)), len(memory[(1, 2)])])}
"""


def test_open_conversations_share_a_process_and_nothing_else():
    guard(Contract(code=COUNTING))
    before = len(psutil.Process().children())
    guards = [guard(Contract(code=COUNTING)) for _ in range(20)]
    assert [{each.call("pay", {}, None) for each in guards} for _ in range(2)] == [{"[1, 1]"}, {"[2, 2]"}]
    assert len(psutil.Process().children()) == before
    guards[0].reset(guards[1].save())
    assert guards[0].call("pay", {}, None) == "[1, 2]"
