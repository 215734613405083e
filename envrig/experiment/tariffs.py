"""Each role's model, endpoint and price."""

from typing import get_args

from envrig.casting import RoleName
from envrig.core.model import OWN_MODEL
from envrig.llm.endpoints import address_of, first_address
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


def _price(llm: LlmParams) -> Price | None:
    if (price := llm.price) is None:
        return None
    return Price(price.input, price.input if price.cached is None else price.cached, price.output)
