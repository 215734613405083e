"""Rollouts of the toy environments, and a model to answer them."""

from dataclasses import replace

from toys import Counting

from envrig.core.calls import Reply
from envrig.method.roles import Role
from envrig.method.rollouts import Rollout, RolloutConfig
from envrig.method.rows import Round
from envrig.runner.gateway import ModelAccess


def rollouts(agent, each=1):
    rollout_config = RolloutConfig(Role("agent", f"toys:{agent}"), 10, "")
    return [
        Rollout(rollout_config, "baseline", Round(0), task, n) for task in Counting().tasks()[:6] for n in range(each)
    ]


def timeless(rows):
    return [replace(row.record, seconds=0) for row in rows]


def counting_model(goal, text):
    return "submit" if text == f"At {goal[-1]}." else "up"


def access(answer, **settings):
    """A model that answers the texts of a request, for ten tokens."""

    def ask(request):
        return Reply({"content": answer(*(each["content"] for each in request.body["messages"]))}, prompt_tokens=10)

    return ModelAccess(ask, **{"concurrency": 8} | settings)
