"""What a request costs: by the user's prices, as its provider reports, or by genai-prices."""

import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from loopfuse._session.self_hosted import is_self_hosted, looks_self_hosted
from loopfuse.config import Price
from loopfuse.step import Spending, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

#: Prices change with the date, and some with the half hour.
_PERIOD = 1800
_YEAR_3000 = 32_503_680_000
#: The units that a ``Price`` covers, as both ``Spending`` and genai-prices name them.
_FLAT_UNITS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "web_searches",
)


class _Listed(NamedTuple):
    exact: "ModelPrice"
    flat: Price
    flat_up_to: float
    """Input tokens up to which ``flat`` gives the same cost as ``exact``, thirty times sooner."""
    other_units: frozenset[str]
    """The units with a price that ``flat`` leaves out, such as audio tokens."""


def cost_of(
    spent: Spending, usage: Usage, model: str, prices: Mapping[str, Price], time: float
) -> float | None:
    """US dollars for one request, or ``None`` if the model's price is unknown."""
    if price := prices.get(model):
        return _flat_cost(price, spent)
    provider, base_url = usage.provider or "", usage.base_url or ""
    is_own, looks_own = _hosting(model, provider, base_url)
    if is_own or usage.cost is not None or looks_own:
        return 0.0 if is_own else usage.cost or 0.0
    period = int(min(max(time, 0), _YEAR_3000) // _PERIOD)
    if model and (listed := _listed(model, provider, base_url, usage.tier, period)):
        units = usage.units or {}
        if spent.input_tokens <= listed.flat_up_to and listed.other_units.isdisjoint(units):
            return _flat_cost(listed.flat, spent)
        counts = {unit: getattr(spent, unit) for unit in _FLAT_UNITS}
        try:
            return _ask(listed.exact, **{**units, **counts})
        except ValueError:  # The breakdown is incomplete, or contradicts the totals.
            return _ask(listed.exact, **counts)
    return _flat_cost(prices["*"], spent) if "*" in prices else None


def _flat_cost(price: Price, spent: Spending) -> float:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    write_1h = write if price.cache_write_1h is None else price.cache_write_1h
    return (
        (spent.input_tokens - spent.cache_read_tokens - spent.cache_write_tokens) * price.input
        + spent.cache_read_tokens * read
        + (spent.cache_write_tokens - spent.cache_write_1h_tokens) * write
        + spent.cache_write_1h_tokens * write_1h
        + spent.output_tokens * price.output
    ) / 1e6 + spent.web_searches * price.web_search


@lru_cache(maxsize=256)
def _hosting(model: str, provider: str, base_url: str) -> tuple[bool, bool]:
    model = _without_library(model)
    return is_self_hosted(model, provider, base_url), looks_self_hosted(model, provider, base_url)


def _without_library(model: str) -> str:
    """The Agents SDK's names start with the library that makes the request."""
    return model.removeprefix("litellm/").removeprefix("any-llm/")


def _ask(price: "ModelPrice", **counts: float) -> float:
    return float(price.calc_price(counts)["total_price"])


@lru_cache(maxsize=256)
def _listed(
    model: str, provider: str, base_url: str, tier: str | None, period: int
) -> _Listed | None:
    from genai_prices import Usage, calc_price
    from genai_prices.types import TieredPrices

    when = datetime.fromtimestamp(period * _PERIOD, UTC)
    context = dict.fromkeys(("service_tier", "speed", "processing"), tier) if tier else None
    for name, seller in _references(_without_library(model), provider, base_url):
        try:
            found = calc_price(
                Usage(), name, **seller, genai_request_timestamp=when, price_context=context
            )
            break
        except LookupError:
            continue
    else:
        return None
    exact = found.model_price
    rates = {key: rate for key, rate in vars(exact).items() if rate is not None}
    tiers = [each for r in rates.values() if isinstance(r, TieredPrices) for each in r.tiers]
    up_to = -1 if found.total_price else min((each.start for each in tiers), default=math.inf)
    flat = Price(
        input=1e6 * _ask(exact, input_tokens=1),
        output=1e6 * _ask(exact, output_tokens=1),
        cache_read=1e6 * _ask(exact, input_tokens=1, cache_read_tokens=1),
        cache_write=1e6 * _ask(exact, input_tokens=1, cache_write_tokens=1),
        cache_write_1h=1e6
        * _ask(exact, input_tokens=1, cache_write_tokens=1, cache_write_1h_tokens=1),
        web_search=_ask(exact, web_searches=1),
    )
    return _Listed(exact, flat, up_to, frozenset(map(_unit_of, rates)).difference(_FLAT_UNITS))


def _unit_of(rate: str) -> str:
    """The unit of a rate in genai-prices: ``input_audio_mtok`` is for ``input_audio_tokens``."""
    name, _, per = rate.rpartition("_")
    ending = {"mtok": "tokens", "hours": "seconds", "kpages": "pages", "mchars": "characters"}
    return f"{name}_{ending[per]}" if per in ending else name


def _references(model: str, provider: str, base_url: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Ways to find a model in the list, from the most specific."""
    # Gateways and frameworks write "openai/gpt-4o", "openai:gpt-4o" or "models/gemini-2.5-pro".
    model = model.removeprefix("models/")
    prefixed = [model.split(separator, 1) for separator in "/:" if separator in model]
    for key, value in (("provider_api_url", base_url), ("provider_id", provider)):
        if value:
            yield model, {key: value}
    for prefix, name in prefixed:
        yield name, {"provider_id": prefix}
    yield model, {}
    if "." in model:  # Only Bedrock has names such as "us.anthropic.claude-sonnet-4-5-v1:0".
        yield model, {"provider_id": "aws"}
