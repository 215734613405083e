"""Give a role a model that says what the test wants, over HTTP."""

import json
from contextlib import contextmanager
from pathlib import Path

from envrig.core.calls import CURRENT_CALLS, CallLog
from envrig.models.client import Client
from envrig.models.model import ModelConfig, RoleModel
from envrig.models.templates import load_prompts
from envrig.params import LlmParams
from envrig.testing import ScriptedEndpoint, play_every_role


def model_config(role, **changes):
    settings = {"sampling": {}, "send_seed": True, "context_tokens": 32_000, "tool_format": "auto"}
    return ModelConfig(role, "m", prompts=load_prompts(role, Path("no overrides")), **settings | changes)


def role_model(role, **changes):
    return RoleModel(model_config(role, **changes))


@contextmanager
def model(*answers, honours_tools=True):
    """Answers each role's Model. Yields the way to it, and the requests after the check.

    The last answer repeats, and one may be a function.
    """
    remaining, requests = list(answers), []

    def script(body):
        if len(body["messages"]) == 1:
            return play_every_role(body) if honours_tools else "Ready."
        requests.append(body)
        answer = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        return answer(body) if callable(answer) else answer

    with ScriptedEndpoint(script) as endpoint:
        token = CURRENT_CALLS.set(CallLog(ask := Client(LlmParams(base_url=endpoint.url, retries=0)).complete))
        try:
            yield ask, requests
        finally:
            CURRENT_CALLS.reset(token)


def calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "call_0", "type": "function", "function": function}]}


def acting(act, contract=None):
    """A script in which `act(task, answers, seed)` plays the agent, and the designer proposes `contract`."""

    def script(body):
        messages = body["messages"]
        if len(messages) > 1 and "tools" in body:
            answers = [each["content"] for each in messages if each["role"] == "tool"]
            return act(messages[1]["content"], answers, body["seed"])
        if contract and "<contract>" in messages[0]["content"]:
            return f"<weakness>is hasty</weakness><expected>It checks.</expected><contract>{contract}</contract>"
        return play_every_role(body)

    return script


def last_said(request):
    return request["messages"][-1]["content"]
