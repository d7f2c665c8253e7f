"""Token counts: as providers report them, or estimated from text."""

from dataclasses import is_dataclass
from itertools import islice
from typing import Any

from pydantic import BaseModel

from loopfuse._values import Fields, fields, first
from loopfuse.step import Usage

_HOLDERS = ("usage_metadata", "usageMetadata", "usage")
_CACHE_READ = ("cached_tokens", "cache_read", "cache_read_tokens", "cached_input_tokens")
#: LangChain gives Anthropic's writes either as one figure or by their lifetime.
_CACHE_WRITE = (
    "cache_write_tokens",
    "cache_creation",
    "ephemeral_5m_input_tokens",
    "ephemeral_1h_input_tokens",
)
_SAMPLE = 1024
#: Counts are capped at this, so that their sums still fit the integers of stored state.
MAX_TOKENS = 1 << 40


def read_usage(source: object) -> Usage | None:
    """The usage of a provider's reply, or of its usage block, as a dict or an object."""
    if source is None or isinstance(source, Usage):
        return source
    usage = fields(source)
    if (inner := first(usage, *_HOLDERS)) is not None:
        if isinstance(inner, Usage):
            return inner
        usage = fields(inner)
    sent = first(usage, "input_tokens", "prompt_tokens")
    received = first(usage, "output_tokens", "completion_tokens")
    if sent is None and received is None:
        return _gemini(usage)

    # Anthropic leaves the cache out of its input. Gateways copy those keys beside a full count.
    read = _count(usage.get("cache_read_input_tokens"))
    written = _count(usage.get("cache_creation_input_tokens"))
    sent = _count(sent) + (0 if "prompt_tokens" in usage else read + written)
    details = first(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details")
    cache = fields(details) or usage
    read = read or _count(first(cache, *_CACHE_READ))
    written = written or sum(_count(cache[key]) for key in _CACHE_WRITE if key in cache)
    return Usage(
        input_tokens=max(sent, read + written),
        output_tokens=_count(received),
        cache_read_tokens=read,
        cache_write_tokens=written,
        estimated=usage.get("estimated") is True,
    )


def _gemini(usage: Fields) -> Usage | None:
    def count(snake: str, camel: str) -> int:
        return _count(first(usage, f"{snake}_token_count", f"{camel}TokenCount"))

    sent = count("prompt", "prompt") + count("tool_use_prompt", "toolUsePrompt")
    received = count("candidates", "candidates") + count("thoughts", "thoughts")
    cached = count("cached_content", "cachedContent")
    if not (sent or received):
        return None
    return Usage(input_tokens=max(sent, cached), output_tokens=received, cache_read_tokens=cached)


def _count(value: Any) -> int:
    try:
        count = 0 if value is None else int(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return count if 0 < count < 1 << 53 else 0


def estimate_tokens(value: object) -> int:
    """About how many tokens a text or a structure takes, in bounded time."""
    return min(_value_tokens(value, budget=512), MAX_TOKENS)


def _value_tokens(value: object, budget: int) -> int:
    """Extrapolate from the first members of a container, which share the budget of visits."""
    if isinstance(value, str):
        return _text_tokens(value)
    if value is None or isinstance(value, int | float):
        return 0 if value is None else 2
    if isinstance(value, BaseModel) or is_dataclass(value):
        value = fields(value)
    if not (budget and isinstance(value, dict | list | tuple | set) and value):
        return 2
    count = min(len(value), budget, 16)
    share = budget // max(count, 2)  # It always shrinks, which bounds the depth too.
    members = value.values() if isinstance(value, dict) else value
    tokens = sum([1 + _value_tokens(member, share) for member in islice(members, count)])
    if isinstance(value, dict):
        tokens += sum([_value_tokens(key, 0) for key in islice(value, count)])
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
