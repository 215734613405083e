"""Where the calls of format 1 went, and at what price, by the params of earlier runs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from envrig.core.calls import OWN_MODEL
from envrig.experiment import layout
from envrig.experiment.runs import saved_runs
from envrig.experiment.shell import call
from envrig.method.roles import ROLES
from envrig.models.endpoints import first_address
from envrig.params import LlmParams
from envrig.params.providers import OPENAI
from envrig.runner.budget import Endpoint
from envrig.utils.errors import EnvrigError


def earlier_endpoints() -> Iterator[tuple[str, Endpoint]]:
    """The best evidence for calls of format 1, which kept no endpoint or cost: kept runs first, and the latest first.

    The present params come last, since they may name another server by now.
    """
    for text in _earlier_params():
        with suppress(YAMLError, ValidationError, EnvrigError, AttributeError):
            yield from _endpoints_in(YAML(typ="safe", pure=True).load(text))


def _endpoints_in(params: dict[str, Any]) -> Iterator[tuple[str, Endpoint]]:
    for role in ROLES:
        section = params.get(role, {})
        llm = LlmParams.model_validate(params.get("llm", {})).with_overrides(section.get("llm", {}))
        if (kind := section.get("kind", "offline")) == "llm":
            yield role, Endpoint(llm.model, first_address(llm, llm.base_url.rstrip("/") or OPENAI.address), llm.price)
        elif role == "agent" and kind != "offline":
            yield role, Endpoint(OWN_MODEL, price=llm.price)


def _earlier_params() -> Iterator[str]:
    commits = ["HEAD"]
    with suppress(EnvrigError):
        commits[:0] = reversed(saved_runs().values())
    for commit in commits:
        with suppress(EnvrigError):
            yield call("git", "show", f"{commit}:./{layout.PARAMS}", folder=layout.home())
    with suppress(OSError, UnicodeError):
        yield Path(layout.home(), layout.PARAMS).read_text(encoding="utf-8-sig")
