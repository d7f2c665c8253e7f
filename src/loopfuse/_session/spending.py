"""Add up a session's tokens and money."""

from collections.abc import Iterable, Mapping
from itertools import chain

import msgspec

from loopfuse._session.prices import cost_of
from loopfuse._session.state import SessionTotals
from loopfuse.config import Price
from loopfuse.step import Spending, Step, Usage
from loopfuse.transcripts.usage import MAX_TOKENS, estimate_tokens

#: An estimated request is no larger than this, since agents trim their history to fit the model.
_MOST_CONTEXT = 128_000
_MOST_MODELS = 32
#: For the cost alert only: US dollars for a million tokens of a model that has no price.
_ASSUMED_PRICE = 5


def spending_of(totals: SessionTotals) -> Spending:
    return summed(chain(totals.spent.items(), totals.feed.spent.items()))


def summed(amounts: Iterable[tuple[str, Spending]]) -> Spending:
    """The sum of what was spent on each model, with its breakdown."""
    models: dict[str, Spending] = {}
    for model, spent in amounts:
        models[model] = models[model] + spent if model in models else spent
    return msgspec.structs.replace(sum(models.values(), Spending()), by_model=models)


def priced(usage: Usage, model: str, prices: Mapping[str, Price], time: float) -> Spending:
    """One request's tokens and cost."""
    read = min(usage.cache_read_tokens, MAX_TOKENS)
    write = min(usage.cache_write_tokens, MAX_TOKENS)
    sent = min(usage.input_tokens, MAX_TOKENS)
    if sent < read + write:  # Then the input was counted without the cache, as Anthropic does.
        sent += read + write
    output = min(usage.output_tokens, MAX_TOKENS)
    tokens = sent + output
    cost = cost_of(Spending(sent, output, read, write), model, prices, time) if tokens else 0
    unpriced = tokens * (cost is None)
    return Spending(sent, output, read, write, cost or 0.0, unpriced, tokens * usage.estimated)


def excess(spent: Spending, estimate: Spending) -> Spending:
    """What a request's reported usage adds to the estimate that was counted for it."""
    amounts = msgspec.structs.asdict(spent - estimate)
    del amounts["by_model"]
    return msgspec.structs.replace(Spending(), **{name: max(n, 0) for name, n in amounts.items()})


def estimate(totals: SessionTotals, step: Step) -> Usage:
    """The tokens of the request that gave a reply: the whole conversation in, the reply out."""
    output = estimate_tokens(step.text)
    for call in step.calls:
        output += estimate_tokens(call.name) + estimate_tokens(call.arguments)
    sent = min(totals.context, _MOST_CONTEXT)
    return Usage(input_tokens=sent, output_tokens=output, estimated=True)


def add_request(totals: SessionTotals, model: str, spent: Spending, *, fed: bool) -> None:
    totals.last_tokens, totals.last_cost = spent.tokens, spent.known_cost
    totals.tokens += spent.tokens
    totals.cost += spent.known_cost
    totals.unpriced += spent.unpriced_tokens
    by_model = totals.feed.spent if fed else totals.spent
    if model not in by_model and len(by_model) >= _MOST_MODELS:
        model = ""
    by_model[model] = by_model.get(model, Spending()) + spent


def cost_alert(totals: SessionTotals, limit: float | None) -> str:
    """The reason for the session's one cost alert, if it is due now."""
    assumed = totals.cost + totals.unpriced * _ASSUMED_PRICE / 1e6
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
