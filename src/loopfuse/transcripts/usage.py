"""Token counts: as providers report them, or estimated from text."""

from contextlib import suppress
from dataclasses import is_dataclass
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError

from loopfuse._values import Fields, fields, first, items, name_of
from loopfuse.step import Usage
from loopfuse.transcripts import media
from loopfuse.transcripts.media import MEDIA_TOKENS
from loopfuse.transcripts.usage_blocks import MAX_TOKENS, amount, read_counts

_HOLDERS = ("usage_metadata", "usageMetadata", "usage", "token_usage", "tokenUsage", "usage_info")
#: Cloudflare and the events of OpenAI's streams wrap the response in one of these.
_ENVELOPES = ("result", "response")
_TOTALS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_OWN_FIELDS = frozenset(Usage.model_fields)
_USUAL_TIERS = (None, "standard", "default", "auto", "on_demand")
_MOST_PARTS = 1000
_SAMPLE = 1024


def read_usage(source: object) -> Usage | None:
    """The usage of a provider's reply, or of its usage block, as a dict or an object."""
    if source is None or isinstance(source, Usage):
        return source
    outer = fields(source)
    inner = first(outer, *_HOLDERS)
    if inner is None and (wrapped := fields(first(outer, *_ENVELOPES))):
        outer, inner = wrapped, first(wrapped, *_HOLDERS)
    if isinstance(inner, Usage):
        return inner
    if metadata := fields(outer.get("response_metadata")):
        return _read_langchain(fields(inner), metadata)
    if inner is None:  # Ollama and Cohere's first API have their counts in other places.
        meta = fields(outer.get("meta"))
        inner = meta if "billed_units" in meta else outer
    return _read_block(fields(inner), outer)


def served_by(usage: Usage | None, provider: str | None = None, base_url: object = None) -> Usage:
    """Usage that says who served the request. Without counts, the session will estimate them."""
    if usage is None or not (usage.tokens or usage.units):
        usage = Usage(estimated=True, provider=usage.provider if usage else None)
    # The address is stored with the session, so it must not hold a password or a key.
    scheme, _, rest = str(base_url or "").partition("?")[0].partition("://")
    address = f"{scheme}://{rest.rpartition('@')[2]}" if rest else usage.base_url
    return usage.model_copy(update={"provider": provider or usage.provider, "base_url": address})


def _read_langchain(standard: Fields, metadata: Fields) -> Usage | None:
    """LangChain's own block leaves out fees, so the provider's is used if it has every token."""
    raw = fields(first(metadata, "token_usage", "usage"))
    costs = {key: metadata[key] for key in ("cost", "cost_details") if key in metadata}
    found = filter(None, (_read_block({**costs, **b}, metadata) for b in (raw, standard) if b))
    return max(found, key=lambda usage: (usage.tokens, usage.cache_read_tokens), default=None)


def _read_block(block: Fields, response: Fields) -> Usage | None:
    if response is block and "input_tokens" in block and _OWN_FIELDS.issuperset(block):
        with suppress(ValidationError):
            return Usage.model_validate(block)
    provider = name_of(first(response, "model_provider", "provider_name"))
    if "eval_count" in response or response.get("system_fingerprint") == "fp_ollama":
        provider = "ollama"
    model = name_of(first(response, "model", "model_name", "modelVersion", "model_version"))
    from_xai = provider == "xai" or "cost_in_usd_ticks" in block or "num_sources_used" in block
    counts = read_counts(block, from_xai=from_xai)
    if not counts:
        return None
    tier = name_of(block.get("speed"))
    if tier in _USUAL_TIERS:
        tier = name_of(block.get("service_tier") or response.get("service_tier"))
    about = {"provider": provider, "tier": None if tier in _USUAL_TIERS else tier}
    parts = None
    if beside := _requests_beside(block):
        others = [(read_counts(each), name_of(each.get("model"))) for each in beside]
        parts = tuple(_usage(n, model=name, **about) for n, name in [(counts, None), *others])
        counts = {unit: sum(getattr(part, unit) for part in parts) for unit in _TOTALS}
    estimated = block.get("estimated") is True
    cost = _reported_cost(block)
    return _usage(counts, estimated=estimated, cost=cost, model=model, parts=parts, **about)


def _usage(counts: dict[str, float], **more: Any) -> Usage:
    totals: dict[str, Any] = {unit: int(counts.get(unit, 0)) for unit in _TOTALS}
    units = {unit: n for unit, n in counts.items() if n and unit not in totals}
    return Usage(**totals, units=units or None, **more)


def _requests_beside(block: Fields) -> list[Fields]:
    """Anthropic bills compaction and advisors, but leaves them out of the block's own counts."""
    iterations = map(fields, items(block.get("iterations"))[:_MOST_PARTS])
    return [each for each in iterations if each.get("type") in ("compaction", "advisor_message")]


def _reported_cost(block: Fields) -> float | None:
    """US dollars, as OpenRouter, Perplexity, xAI and Pydantic AI report them."""
    given = block.get("cost")
    cost = amount(fields(given).get("total_cost", given))
    upstream = amount(fields(block.get("cost_details")).get("upstream_inference_cost"))
    # With the user's own key at the provider, OpenRouter's cost is only its fee.
    cost = cost + upstream if block.get("is_byok") else max(cost, upstream)
    cost = cost or amount(block.get("cost_in_usd_ticks")) / 1e10
    # Other gateways write 0 where they do not know the price.
    return cost if cost or (given == 0 and block.get("is_byok") is False) else None


def estimate_tokens(value: object) -> int:
    """About how many tokens a text or a structure takes, in bounded time."""
    return min(_value_tokens(value, budget=512), MAX_TOKENS)


def _value_tokens(value: object, budget: int) -> int:
    """Extrapolate from the first members of a container, which share the budget of visits."""
    if isinstance(value, str):
        if kind := len(value) > 32 and media.kind_of_text(value):
            return MEDIA_TOKENS[kind]
        return _text_tokens(value) + media.placeholder_tokens(value)
    if value is None or isinstance(value, int | float):
        return 0 if value is None else 2
    if isinstance(value, bytes | bytearray | memoryview):
        kind = media.kind_of_bytes(value)
        return MEDIA_TOKENS[kind] if kind else min(len(value) // 4, MEDIA_TOKENS["bytes"])
    if not isinstance(value, dict | list):
        if hasattr(type(value), "getbands"):  # This is one of Pillow's images.
            return MEDIA_TOKENS["image"]
        if isinstance(value, BaseModel) or is_dataclass(value):
            value = {key: each for key, each in fields(value).items() if each is not None}
    if kind := isinstance(value, dict) and media.kind_of_block(value):
        return MEDIA_TOKENS[kind]
    if not (budget and isinstance(value, dict | list | tuple | set) and value):
        return 2
    count = min(len(value), budget, 16)
    share = budget // max(count, 2)  # It always shrinks, which bounds the depth too.
    members = value.values() if isinstance(value, dict) else value
    tokens = sum([1 + _value_tokens(member, share) for member in islice(members, count)])
    if isinstance(value, dict):
        tokens += sum([_text_tokens(k) if type(k) is str else 2 for k in islice(value, count)])
    return tokens * len(value) // count


def _text_tokens(text: str) -> int:
    """Four ASCII characters make a token, and a Korean, Japanese or Chinese one is most of one."""
    if text.isascii():
        return (len(text) + 3) // 4
    starts = range(0, len(text), max(_SAMPLE, len(text) // 8))
    sample = "".join([text[start : start + _SAMPLE] for start in starts])
    # Those scripts take three bytes a character. Two-byte scripts land halfway, as they should.
    wide = (len(sample.encode(errors="replace")) - len(sample)) / 2
    return max(1, round((len(sample) / 4 + wide * 0.55) * len(text) / len(sample)))
