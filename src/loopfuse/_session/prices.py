"""What tokens cost: the user's prices, then those of genai-prices."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from loopfuse.config import Price
from loopfuse.step import Spending

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

#: Prices change with the date, and some with the half hour.
_PERIOD = 1800
_YEAR_3000 = 32_503_680_000


class _Listed(NamedTuple):
    exact: "ModelPrice"
    flat: Price
    flat_up_to: float
    """Input tokens up to which ``flat`` gives the same cost as ``exact``, thirty times sooner."""


def cost_of(spent: Spending, model: str, prices: Mapping[str, Price], time: float) -> float | None:
    """US dollars for one request, or ``None`` if the model's price is unknown."""
    price = prices.get(model)
    if price is None and model:
        listed = _listed(model, int(min(max(time, 0), _YEAR_3000) // _PERIOD))
        if listed and spent.input_tokens > listed.flat_up_to:
            return _ask(listed.exact, spent)
        price = listed.flat if listed else None
    price = price or prices.get("*")
    if price is None:
        return None
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    return (
        (spent.input_tokens - spent.cache_read_tokens - spent.cache_write_tokens) * price.input
        + spent.cache_read_tokens * read
        + spent.cache_write_tokens * write
        + spent.output_tokens * price.output
    ) / 1e6


def _ask(price: "ModelPrice", spent: Spending) -> float:
    from genai_prices import Usage

    usage = Usage(
        input_tokens=spent.input_tokens,
        output_tokens=spent.output_tokens,
        cache_read_tokens=spent.cache_read_tokens,
        cache_write_tokens=spent.cache_write_tokens,
    )
    return float(price.calc_price(usage)["total_price"])


@lru_cache(maxsize=256)
def _listed(model: str, period: int) -> _Listed | None:
    from genai_prices.types import TieredPrices

    exact = _look_up(model, datetime.fromtimestamp(period * _PERIOD, UTC))
    if exact is None:
        return None
    fee = _ask(exact, Spending())
    tiers = [price.tiers for price in vars(exact).values() if isinstance(price, TieredPrices)]
    up_to = min((tier.start for each in tiers for tier in each), default=math.inf)
    flat = Price(
        input=1e6 * _ask(exact, Spending(1)),
        output=1e6 * _ask(exact, Spending(0, 1)),
        cache_read=1e6 * _ask(exact, Spending(1, cache_read_tokens=1)),
        cache_write=1e6 * _ask(exact, Spending(1, cache_write_tokens=1)),
    )
    return _Listed(exact, flat, -1 if fee else up_to)


def _look_up(model: str, when: datetime) -> "ModelPrice | None":
    from genai_prices import Usage, calc_price

    # Gateways and frameworks write "openai/gpt-4o", "openai:gpt-4o" or "models/gemini-2.5-pro".
    tries: list[tuple[str | None, str]] = []
    for separator in "/:":
        provider, found, name = model.partition(separator)
        if found:
            tries.append((provider, name))
    for provider_id, name in [*tries, (None, model), (None, model.removeprefix("models/"))]:
        try:
            priced = calc_price(
                Usage(), name, provider_id=provider_id, genai_request_timestamp=when
            )
        except LookupError:
            continue
        return priced.model_price
    return None
