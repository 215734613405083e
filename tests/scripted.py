"""Give a role a model that says what the test wants, over HTTP."""

from contextlib import contextmanager
from pathlib import Path

from envrig.llm.chat import Voice
from envrig.llm.client import Client
from envrig.llm.templates import load_prompts
from envrig.params import LlmParams
from envrig.testing import ScriptedEndpoint, play_every_role


def voice(role, **changes):
    settings = {"sampling": {}, "send_seed": True, "context_tokens": 32_000, "tool_format": "auto"}
    return Voice(role, "m", prompts=load_prompts(role, Path("no overrides")), **settings | changes)


@contextmanager
def model(*answers, honours_tools=True):
    """Yields an `ask`, and the requests after the check. The last answer repeats, and one may be a function."""
    remaining, requests = list(answers), []

    def script(body):
        if len(body["messages"]) == 1:
            return play_every_role(body) if honours_tools else "Ready."
        requests.append(body)
        answer = remaining.pop(0) if len(remaining) > 1 else remaining[0]
        return answer(body) if callable(answer) else answer

    with ScriptedEndpoint(script) as endpoint:
        yield Client(LlmParams(base_url=endpoint.url, retries=0)).complete, requests


def last_said(request):
    return request["messages"][-1]["content"]
