"""Count a session's tokens and money, and estimate tokens where a provider gave none."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice

from loopfuse.keeping.state import Ledger, Tally
from loopfuse.step import Step, Usage
from loopfuse.transcripts.usage import estimate_tokens

#: An estimated request is no larger than this: agents trim their history to fit the model.
_MOST_CONTEXT = 128_000
_MOST_TOKENS = 1 << 40
_MOST_MODELS = 32


@dataclass(frozen=True, slots=True)
class Spending:
    """Tokens and money. Cached tokens are part of ``input_tokens``."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    known_cost: float = 0.0
    """US dollars for the tokens that have a price."""
    unpriced_tokens: int = 0
    estimated: bool = False
    """Some of the tokens were estimated from the length of the text."""
    by_model: Mapping[str, "Spending"] = field(default_factory=dict)
    """Tokens of no named model are under ``""``."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float | None:
        """US dollars, or ``None`` if any token has no price: unknown is not zero."""
        return None if self.unpriced_tokens else self.known_cost


def spending_of(ledger: Ledger) -> Spending:
    return summed(chain(ledger.spent.items(), ledger.feed.spent.items()))


def summed(tallies: Iterable[tuple[str, Tally]]) -> Spending:
    total = Tally()
    models: dict[str, Tally] = {}
    for model, tally in tallies:
        models.setdefault(model, Tally()).add(tally)
        total.add(tally)
    return _public(total, {model: _public(tally, {}) for model, tally in models.items()})


def _public(tally: Tally, by_model: dict[str, Spending]) -> Spending:
    return Spending(
        tally.input,
        tally.output,
        tally.cache_read,
        tally.cache_write,
        tally.cost,
        tally.unpriced,
        tally.estimated > 0,
        by_model,
    )


def tally_of(usage: Usage) -> Tally:
    read = min(usage.cache_read_tokens, _MOST_TOKENS)
    write = min(usage.cache_write_tokens, _MOST_TOKENS)
    given = min(usage.input_tokens, _MOST_TOKENS)
    if given < read + write:  # Then it was counted without them, as Anthropic does.
        given += read + write
    output = min(usage.output_tokens, _MOST_TOKENS)
    return Tally(given, output, read, write, estimated=(given + output) * usage.estimated)


def estimate(ledger: Ledger, step: Step) -> Tally:
    """The tokens of the request that gave a reply: the whole conversation in, the reply out."""
    output = tokens_in(step.text)
    for call in step.calls:
        output += len(call.name) // 4 + 1 + tokens_in(call.arguments)
    given = min(ledger.context, _MOST_CONTEXT)
    return Tally(given, output, estimated=given + output)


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


def book(ledger: Ledger, account: dict[str, Tally], model: str, tally: Tally) -> None:
    """Add one request to the ledger's totals and to one of its two accounts."""
    ledger.last_tokens = tally.input + tally.output
    ledger.last_cost = tally.cost
    ledger.tokens += ledger.last_tokens
    ledger.cost += tally.cost
    if model not in account:
        model = model if len(account) < _MOST_MODELS else ""
        account.setdefault(model, Tally())
    account[model].add(tally)
