"""Add up a session's tokens and money."""

from collections.abc import Iterable
from itertools import chain

import msgspec

from loopfuse._session.state import SessionTotals
from loopfuse.step import Spending, Step, Usage
from loopfuse.transcripts.usage import MAX_TOKENS, estimate_tokens

#: An estimated request is no larger than this, since agents trim their history to fit the model.
_MOST_CONTEXT = 128_000
_MOST_MODELS = 32


def spending_of(totals: SessionTotals) -> Spending:
    return summed(chain(totals.spent.items(), totals.feed.spent.items()))


def summed(amounts: Iterable[tuple[str, Spending]]) -> Spending:
    """The sum of what was spent on each model, with its breakdown."""
    models: dict[str, Spending] = {}
    for model, spent in amounts:
        models[model] = models[model] + spent if model in models else spent
    return msgspec.structs.replace(sum(models.values(), Spending()), by_model=models)


def counted(usage: Usage) -> Spending:
    """One request's tokens, not yet priced."""
    read = min(usage.cache_read_tokens, MAX_TOKENS)
    write = min(usage.cache_write_tokens, MAX_TOKENS)
    sent = min(usage.input_tokens, MAX_TOKENS)
    if sent < read + write:  # Then the input was counted without the cache, as Anthropic does.
        sent += read + write
    output = min(usage.output_tokens, MAX_TOKENS)
    return Spending(sent, output, read, write, estimated_tokens=(sent + output) * usage.estimated)


def estimate(totals: SessionTotals, step: Step) -> Spending:
    """The tokens of the request that gave a reply: the whole conversation in, the reply out."""
    output = estimate_tokens(step.text)
    for call in step.calls:
        output += estimate_tokens(call.name) + estimate_tokens(call.arguments)
    sent = min(totals.context, _MOST_CONTEXT)
    return Spending(sent, output, estimated_tokens=sent + output)


def add_request(totals: SessionTotals, model: str, spent: Spending, *, fed: bool) -> None:
    totals.last_tokens, totals.last_cost = spent.tokens, spent.known_cost
    totals.tokens += spent.tokens
    totals.cost += spent.known_cost
    by_model = totals.feed.spent if fed else totals.spent
    if model not in by_model and len(by_model) >= _MOST_MODELS:
        model = ""
    by_model[model] = by_model.get(model, Spending()) + spent
