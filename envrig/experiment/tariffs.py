"""Each role's model, endpoint and price."""

from typing import get_args

from envrig.core.calls import OWN_MODEL
from envrig.method.roles import RoleName
from envrig.models.endpoints import address_of, first_address
from envrig.params import LlmParams, RoleSections
from envrig.runner.budget import Endpoint, Price


def tariffs(params: RoleSections, default_address: str = "") -> dict[str, Endpoint]:
    """Those of the roles whose calls are counted."""
    found = {}
    for role in get_args(RoleName):
        kind, llm = getattr(params, role).kind, params.llm_for(role)
        if kind == "llm":
            address = llm.base_url.rstrip("/") or default_address or address_of(llm)
            found[role] = Endpoint(llm.model, first_address(llm, address), _price(llm))
        elif role == "agent" and kind != "offline":
            found[role] = Endpoint(OWN_MODEL, price=_price(llm))
    return found


def _price(llm: LlmParams) -> Price | None:
    if (price := llm.price) is None:
        return None
    return Price(price.input, price.input if price.cached is None else price.cached, price.output)
