"""Each call is priced when it is made, and stays counted."""

import io
import random
import resource
import signal
import sys
from contextlib import nullcontext

import pytest
from scripted import calling

from envrig import EnvrigError
from envrig.experiment import run
from envrig.testing import ScriptedEndpoint, play_every_role

DEAR = {"input": 1000, "output": 1000}  # some 20 cents a call


@pytest.fixture
def endpoint():
    with ScriptedEndpoint(
        lambda b: play_every_role(b) if len(b["messages"]) == 1 else calling("say", word="a")
    ) as made:
        yield made


def paying(endpoint, model="m", **more):
    llm = {"model": model, "base_url": endpoint.url, "price": DEAR, "concurrency": 8}
    return {"agent": {"kind": "llm"}, "llm": llm, "budget": {"usd": 1}} | more


def dollars(requests):
    return sum(len(str(each["messages"])) // 4 for each in requests) / 1000


def test_a_free_role_of_the_same_model_name_does_not_lift_the_budget(small, endpoint):
    free = {"kind": "llm", "llm": {"price": {"input": 0, "output": 0}}}
    with pytest.raises(EnvrigError, match=r"budget of \$1\.00 is used up"):
        small.play(rollouts=20, **paying(endpoint, miner=free))
    assert dollars(endpoint.requests[:-1]) < 1  # at most one call beyond it, though eight may be in flight


def test_a_budget_stays_used_up_under_another_model_or_price(small, endpoint):
    with pytest.raises(EnvrigError, match="used up"):
        small.play(rollouts=20, **paying(endpoint))
    paid, cheaper = len(endpoint.requests), paying(endpoint, "other")
    cheaper["llm"]["price"] = {"input": 1, "output": 1}
    with pytest.raises(EnvrigError, match="used up"):
        small.play(**cheaper)
    assert len(endpoint.requests) == paid


def test_calls_from_before_a_price_was_given_count_at_that_price(small, endpoint):
    unpriced = paying(endpoint, budget={})
    unpriced["llm"]["price"] = None
    small.play(rollouts=10, **unpriced)
    with pytest.raises(EnvrigError, match="used up"):
        small.play(rollouts=11, **paying(endpoint))


@pytest.mark.parametrize(
    ("changes", "asks"),
    [
        ({}, True),
        ({"budget": {"tokens": 9}}, False),
        ({"llm": {"model": "m", "base_url": "http://localhost/v1"}}, False),
    ],
)
def test_a_first_run_on_a_hosted_model_asks_at_a_terminal(small, monkeypatch, capsys, changes, asks):
    small.setup(**{"agent": {"kind": "llm"}, "llm": {"model": "m", "price": DEAR}} | changes)
    monkeypatch.setattr(sys, "stdin", io.StringIO("n\n"))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True, raising=False)
    run.confirm_first_spending(agreed=True)
    with pytest.raises(EnvrigError, match="nothing was spent") if asks else nullcontext():
        run.confirm_first_spending(agreed=False)
    assert ("dollars" in capsys.readouterr().err) == asks


def test_a_full_disk_names_the_journal_and_loses_nothing(journal):
    journal.put("kept", "this")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(EnvrigError, match=r"journal\.sqlite.*disk has room"):
            journal.put("long", random.randbytes(300_000).hex())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (journal.get("kept"), journal.get("long")) == ("this", None)
