"""Each role's model, endpoint and price: as the params have them now, and as they had them before."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import get_args

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from envrig.casting import RoleName
from envrig.core.model import OWN_MODEL
from envrig.errors import EnvrigError
from envrig.experiment import layout
from envrig.experiment.runs import saved_runs
from envrig.experiment.tools import call
from envrig.llm.endpoints import OPENAI, address_of, first_address
from envrig.params import LlmParams, ModelParams
from envrig.running.budget import Price, Tariff


def tariffs(params: ModelParams, default_address: str = "") -> dict[str, Tariff]:
    """Those of the roles whose calls are counted."""
    found = {}
    for role in get_args(RoleName):
        kind, llm = getattr(params, role).kind, params.llm_for(role)
        if kind == "llm":
            address = llm.base_url.rstrip("/") or default_address or address_of(llm)
            found[role] = Tariff(llm.model, first_address(llm, address), _price(llm))
        elif role == "agent" and kind != "offline":
            found[role] = Tariff(OWN_MODEL, price=_price(llm))
    return found


def earlier_tariffs() -> Iterator[tuple[str, Tariff]]:
    """The best evidence for calls of format 1, which kept no endpoint or cost: kept runs first, and the latest first.

    The present params come last, since they may name another server by now.
    """
    for text in _earlier_params():
        with suppress(YAMLError, ValidationError, EnvrigError, AttributeError):
            sections = YAML(typ="safe", pure=True).load(text)
            given = {name: section for name, section in sections.items() if name in ModelParams.model_fields}
            yield from tariffs(ModelParams.model_validate(given), default_address=OPENAI).items()


def _earlier_params() -> Iterator[str]:
    commits = ["HEAD"]
    with suppress(EnvrigError):
        commits[:0] = reversed(saved_runs().values())
    for commit in commits:
        with suppress(EnvrigError):
            yield call("git", "show", f"{commit}:./{layout.PARAMS}", folder=layout.home())
    with suppress(OSError, UnicodeError):
        yield Path(layout.home(), layout.PARAMS).read_text(encoding="utf-8-sig")


def _price(llm: LlmParams) -> Price | None:
    if (price := llm.price) is None:
        return None
    return Price(price.input, price.input if price.cached is None else price.cached, price.output)
