"""Add up a session's tokens and money."""

from collections.abc import Iterable
from itertools import chain, islice

import msgspec

from loopfuse._session.state import SessionTotals
from loopfuse.step import Spending, Step, Usage
from loopfuse.transcripts.usage import estimate_tokens

#: An estimated request is no larger than this, since agents trim their history to fit the model.
_MOST_CONTEXT = 128_000
_MOST_TOKENS = 1 << 40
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
    read = min(usage.cache_read_tokens, _MOST_TOKENS)
    write = min(usage.cache_write_tokens, _MOST_TOKENS)
    sent = min(usage.input_tokens, _MOST_TOKENS)
    if sent < read + write:  # Then the input was counted without the cache, as Anthropic does.
        sent += read + write
    output = min(usage.output_tokens, _MOST_TOKENS)
    return Spending(sent, output, read, write, estimated_tokens=(sent + output) * usage.estimated)


def estimate(totals: SessionTotals, step: Step) -> Spending:
    """The tokens of the request that gave a reply: the whole conversation in, the reply out."""
    output = tokens_in(step.text)
    for call in step.calls:
        output += len(call.name) // 4 + 1 + tokens_in(call.arguments)
    sent = min(totals.context, _MOST_CONTEXT)
    return Spending(sent, output, estimated_tokens=sent + output)


def tokens_in(value: object, depth: int = 4) -> int:
    """A rough count, from a sample where the value is large."""
    if isinstance(value, str):
        return estimate_tokens(value)
    if value is None:
        return 0
    if depth and isinstance(value, dict | list | tuple) and value:
        items = value.values() if isinstance(value, dict) else value
        sampled = 0
        for item in islice(items, 6):
            sampled += 2 + tokens_in(item, depth - 1)
        return min(sampled * len(value) // min(len(value), 6), _MOST_TOKENS)
    return 2


def add_request(totals: SessionTotals, model: str, spent: Spending, *, fed: bool) -> None:
    totals.last_tokens, totals.last_cost = spent.tokens, spent.known_cost
    totals.tokens += spent.tokens
    totals.cost += spent.known_cost
    by_model = totals.feed.spent if fed else totals.spent
    if model not in by_model and len(by_model) >= _MOST_MODELS:
        model = ""
    by_model[model] = by_model.get(model, Spending()) + spent
