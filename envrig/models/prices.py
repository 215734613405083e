"""What a role's tokens cost: its own price, or else the provider's list price from `genai-prices`."""

import re
from dataclasses import dataclass

from envrig.params import LlmParams
from envrig.runner.budget import Price

_CLOSED_WEIGHTS = re.compile(r"gpt-\d|o\d|claude-|gemini-")  # whoever serves these pays their maker


@dataclass(frozen=True)
class ListPrice:
    """It may depend on the day, the hour and the length of the prompt."""

    model: str
    provider_id: str

    def of(self, prompt: float, cached: float, completion: float, cache_write: float = 0) -> float:
        from genai_prices import Usage, calc_price

        usage = Usage(
            input_tokens=round(max(prompt, cached + cache_write)),
            cache_read_tokens=round(cached),
            cache_write_tokens=round(cache_write),
            output_tokens=round(completion),
        )
        return float(calc_price(usage, self.model, provider_id=self.provider_id).total_price)


def price_of(llm: LlmParams) -> Price | None:
    address, is_closed = llm.address, _CLOSED_WEIGHTS.match(llm.model)
    if llm.price or not (is_closed or address.startswith("https:")):
        return llm.price
    from genai_prices.data_snapshot import get_snapshot  # half a second, which a local model is spared

    for url in (address, None) if is_closed else (address,):
        try:
            return ListPrice(llm.model, get_snapshot().find_provider_model(llm.model, None, None, url)[0].id)
        except LookupError:
            continue
    return None
