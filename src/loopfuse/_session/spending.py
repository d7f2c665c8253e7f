"""Add up a session's tokens and money."""

from collections.abc import Iterable, Mapping
from itertools import chain

import msgspec

from loopfuse._session.prices import cost_of
from loopfuse._session.state import SessionTotals
from loopfuse._values import clean_name
from loopfuse.config import Price
from loopfuse.step import Spending, Step, Usage
from loopfuse.transcripts.usage import estimate_tokens
from loopfuse.transcripts.usage_blocks import MAX_TOKENS

#: An estimated request is no larger than this, since agents trim their history to fit the model.
_MOST_CONTEXT = 128_000
_MOST_MODELS = 32
#: For alerts only: US dollars for a million tokens of a model that has no price.
_ASSUMED_PRICE = 5
_TO_ESTIMATE = Usage(estimated=True)
_UNITS = ("cache_write_1h_tokens", "web_searches")


def spending_of(totals: SessionTotals) -> Spending:
    return summed(chain(totals.spent.items(), totals.feed.spent.items()))


def summed(amounts: Iterable[tuple[str, Spending]]) -> Spending:
    """The sum of what was spent on each model, with its breakdown."""
    models: dict[str, Spending] = {}
    for name, whole in amounts:
        for model, spent in (whole.by_model or {name: whole}).items():
            models[model] = models[model] + spent if model in models else spent
    return msgspec.structs.replace(sum(models.values(), Spending()), by_model=models)


def priced(usage: Usage, model: str, prices: Mapping[str, Price], time: float) -> Spending:
    """One request's tokens and cost. It has a breakdown only if its usage has parts."""
    if usage.parts and (usage.cost is None or model in prices):
        named = ((model if p.model is None else clean_name(p.model), p) for p in usage.parts)
        server = {"provider": usage.provider, "base_url": usage.base_url}
        return summed((n, priced(p.model_copy(update=server), n, prices, time)) for n, p in named)
    read = min(usage.cache_read_tokens, MAX_TOKENS)
    write = min(usage.cache_write_tokens, MAX_TOKENS)
    sent = min(usage.input_tokens, MAX_TOKENS)
    if sent < read + write:  # Then the input was counted without the cache, as Anthropic does.
        sent += read + write
    output = min(usage.output_tokens, MAX_TOKENS)
    tokens, units = sent + output, usage.units or {}
    spent = Spending(
        sent,
        output,
        read,
        write,
        estimated_tokens=tokens * usage.estimated,
        cache_write_1h_tokens=min(int(units.get("cache_write_1h_tokens", 0)), write),
        web_searches=int(units.get("web_searches", 0)),
    )
    cost = cost_of(spent, usage, model, prices, time) if tokens or units or usage.cost else 0.0
    unpriced = tokens * (cost is None)
    return msgspec.structs.replace(spent, known_cost=cost or 0.0, unpriced_tokens=unpriced)


def as_usage(spent: Spending, model: str) -> Usage:
    """The usage of a step by ``model`` that is priced as this spending again."""
    units = {unit: n for unit in _UNITS if (n := getattr(spent, unit))}
    parts = None
    if set(spent.by_model) - {model}:
        each = spent.by_model.items()
        parts = tuple(
            as_usage(part, name).model_copy(update={"model": name}) for name, part in each
        )
    return Usage(
        input_tokens=spent.input_tokens,
        output_tokens=spent.output_tokens,
        cache_read_tokens=spent.cache_read_tokens,
        cache_write_tokens=spent.cache_write_tokens,
        estimated=spent.estimated,
        units=units or None,
        cost=None if parts or spent.cost is None else min(spent.cost, MAX_TOKENS),
        parts=parts,
    )


def excess(spent: Spending, estimate: Spending) -> Spending:
    """What a request's reported usage adds to the estimate that was counted for it."""
    amounts = msgspec.structs.asdict(spent - estimate)
    del amounts["by_model"]
    return msgspec.structs.replace(Spending(), **{name: max(n, 0) for name, n in amounts.items()})


def share_of(spent: Spending, share: float) -> Spending:
    amounts = msgspec.structs.asdict(spent)
    del amounts["by_model"], amounts["known_cost"]
    counts = {name: round(n * share) for name, n in amounts.items()}
    return msgspec.structs.replace(Spending(known_cost=spent.known_cost * share), **counts)


def usage_of(totals: SessionTotals, step: Step) -> Usage:
    """A step's usage, or else an estimate: the whole conversation in, and the reply out."""
    usage = step.usage or _TO_ESTIMATE
    if usage.tokens or not usage.estimated:
        return usage
    output = estimate_tokens(step.text)
    for call in step.calls:
        output += estimate_tokens(call.name) + estimate_tokens(call.arguments)
    sent = min(totals.context, _MOST_CONTEXT)
    return usage.model_copy(update={"input_tokens": sent, "output_tokens": output})


def add_request(totals: SessionTotals, model: str, spent: Spending, *, fed: bool) -> None:
    totals.last_tokens, totals.last_cost = spent.tokens, spent.known_cost
    totals.tokens += spent.tokens
    totals.cost += spent.known_cost
    totals.unpriced += spent.unpriced_tokens
    by_model = totals.feed.spent if fed else totals.spent
    for name, part in (spent.by_model or {model: spent}).items():
        key = name if name in by_model or len(by_model) < _MOST_MODELS else ""
        by_model[key] = by_model.get(key, Spending()) + part


def assumed_cost(known_cost: float, unpriced_tokens: int) -> float:
    return known_cost + unpriced_tokens * _ASSUMED_PRICE / 1e6


def cost_alert(totals: SessionTotals, limit: float | None) -> str:
    """The reason for the session's one cost alert, if it is due now."""
    assumed = assumed_cost(totals.cost, totals.unpriced)
    # The margin keeps a total that lands on a round limit from passing it by a rounding error.
    if limit is None or limit == totals.alerted_at or assumed <= limit + 1e-9:
        return ""
    totals.alerted_at = limit
    if totals.cost > limit:
        return f"The session has cost more than ${limit:,.2f}."
    return (
        f"The session may have cost more than ${limit:,.2f}: {totals.unpriced:,} of its tokens "
        f"have no price, and are taken at ${_ASSUMED_PRICE} a million."
    )
