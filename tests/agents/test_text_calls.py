"""Calls in the shapes that models write."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envrig import TEXT_TOOL, Action, Tool
from envrig.agents.text_calls import CallReader

TOOLS = [
    Tool("find", "", {"properties": {"name": {"type": "string"}, "most": {"type": "integer"}}}),
    Tool("pay", "", {}),
]
FIND = Action("find", {"name": "7", "most": 2})
ARGS = json.dumps(FIND.args)
CALL = f'{{"name": "find", "arguments": {ARGS}}}'
PAY = '<action>{"name": "pay", "args": {}}</action>'
SHAPES = [
    f"<action>{CALL}</action>",
    f"<action>\n```json\n{CALL}\n```\n</action>",
    f"<action>{CALL}>",
    f"<action>{CALL}",
    f"<tool_call>\n{CALL}\n</tool_call>",
    f"<function=find>{ARGS}</function>",
    "<tool_call>\n<function=find>\n<parameter=name>\n7\n</parameter>\n<parameter=most>\n2\n</parameter>\n</function>\n</tool_call>",
    f"[TOOL_CALLS][{CALL}]",
    f"[TOOL_CALLS]find[ARGS]{ARGS}",
    f"<|python_tag|>{CALL.replace('arguments', 'parameters')}",
    CALL,
    f"```json\n{json.dumps(json.loads(CALL), indent=2)}\n```",
    json.dumps({"type": "function", "function": {"name": "find", "arguments": ARGS}}),
    json.dumps({"action": str(FIND)}),
    json.dumps({"action": "find", "args": FIND.args}),
    f"Action: {FIND}",
    f"`{FIND}`",
    "[find(name='7', most=2)]",
    "<action>find(name='7', most=2)</action>",
]


def read(text, tools=TOOLS, listed=None, is_complete=True):
    return CallReader(tools, listed, is_complete).first_in(text)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("after", ["", f"\n<data>\nAll is well.\n</data>\n{PAY}", f"\nResult: all is well.\n{PAY}"])
def test_the_first_call_is_read_and_nothing_after_it_is_kept(shape, after):
    written = read(f"I will look.\n{shape}{after}")
    assert (written.action, written.prose) == (FIND, "I will look.")
    assert "well" not in written.kept and "pay" not in written.kept


@pytest.mark.parametrize("result", ["<data>Paid up.</data>", "<tool_response>ok", "Observation: ok", "**User:** Yes."])
def test_no_call_after_an_invented_result_is_read(result):
    written = read(f"I look it up.\n{result}\n{PAY}")
    assert (written.action, written.kept) == (None, "I look it up.") and "yourself" in written.problem


@pytest.mark.parametrize("prose", ["Observation: it is due.", "The <data> shows that it is due."])
def test_a_real_result_that_is_repeated_or_named_is_not_invented(prose):
    assert read(f"{prose}\n{PAY}").action == Action("pay")


@pytest.mark.parametrize(
    "text", ['Your booking:\n{"name": "Ann Lee"}', "Passenger(s): 2", "I could call find(name='x').", "Result: 3 seats"]
)
def test_prose_that_looks_like_a_call_stays_prose(text):
    written = read(text)
    assert (written.action, written.problem, written.prose) == (None, None, text)


def test_a_broken_call_is_named_and_no_later_one_runs():
    written = read(f'<action>{{"name": "find", "args": {{"name": </action>{PAY}')
    assert written.action is None and "JSON" in written.problem


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("I use the <action> tag: <action>up</action>", "up"),
        ("<action>up\nAt 1.\n<action>submit</action>", "up"),
        ("Thought: one more.\nAction: up\nObservation: At 1.\nAction: submit", "up"),
        ("Action: up\n<action>submit</action>", "up"),
        ('{"action": "up"}', "up"),
        ("<action>cat <<E\nResult: 1\nE</action>", "cat <<E\nResult: 1\nE"),
        ("<action>print(a=1)</action>", "print(a=1)"),
        ("thinking(hard)", None),
    ],
)
def test_commands(text, command):
    action = read(text, [TEXT_TOOL], ["up", "submit"]).action
    assert (action and action.command) == command


PIECES = [*SHAPES, "<action>", "</action>", "<function=", "{", "}", "[", "(", ")", "\n", "```", '"', "pay", "NaN", "\0"]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.booleans(), st.booleans())
def test_any_text_is_read_and_what_is_kept_is_its_start(text, is_game, is_complete):
    written = read(text, [TEXT_TOOL] if is_game else TOOLS, None, is_complete)
    assert text.strip().startswith(written.kept.strip())
    assert json.dumps(written.action and written.action.args, allow_nan=False)
