"""One usage block as counts in the units of genai-prices, which extracts providers' own shapes."""

import re
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any

from loopfuse._values import Fields, fields, first

#: Counts are capped at this, so that their sums still fit the integers of stored state.
MAX_TOKENS = 1 << 40

#: A key that only one shape has, with the provider and API flavor whose extractor reads that
#: shape. The first match wins. The shape decides, since gateways answer in another's shape.
_SHAPES = {
    "promptTokenCount": ("google", "default"),
    "candidatesTokenCount": ("google", "default"),
    "total_input_tokens": ("google", "decisions"),
    "cacheReadTokens": ("cursor", "usage-event"),
    "inputTokens": ("aws", "default"),
    "billed_units": ("cohere", "default"),
    "billable_audio_seconds": ("x-ai", "realtime"),
    "cached_prompt_text_tokens": ("x-ai", "default"),
    "citation_tokens": ("perplexity", "default"),
    "num_search_queries": ("perplexity", "default"),
    "tool_calls_details": ("perplexity", "responses"),
    "prompt_tokens_details": ("openai", "chat"),
    "completion_tokens_details": ("openai", "chat"),
    "prompt_tokens": None,  # Gateways copy Anthropic's keys beside this, which includes them.
    "cache_read_input_tokens": ("anthropic", "default"),
    "cache_creation_input_tokens": ("anthropic", "default"),
    "server_tool_use": ("anthropic", "default"),
    "input_tokens_details": ("openai", "responses"),
    "output_tokens_details": ("openai", "responses"),
    "input_token_details": ("openai", "realtime"),
    "input_tokens": None,
    "tokens": ("cohere", "tokens"),
    "pages_processed": ("mistral", "ocr"),
    "seconds": ("openai", "live"),
}
#: Extractors refuse a block without these. Servers leave them out when they are zero.
_ZEROS = dict.fromkeys(
    ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "outputTokens"), 0
) | {"cacheWriteTokens": 0, "total_output_tokens": 0}
#: Other names of units, which no extractor reads: those of LangChain, Ollama, DeepSeek and Codex.
_ALIASES = {
    **dict.fromkeys(("prompt_tokens", "prompt_eval_count"), "input_tokens"),
    **dict.fromkeys(("completion_tokens", "eval_count"), "output_tokens"),
    **dict.fromkeys(
        (
            *("cached_tokens", "cached_input_tokens", "total_cached_tokens", "num_cached_tokens"),
            *("prompt_cache_hit_tokens", "cache_read_input_tokens", "cache_read"),
        ),
        "cache_read_tokens",
    ),
    **dict.fromkeys(("cache_creation_input_tokens", "cache_creation"), "cache_write_tokens"),
    "ephemeral_5m_input_tokens": "cache_write_5m_tokens",
    "ephemeral_1h_input_tokens": "cache_write_1h_tokens",
    "web_search_requests": "web_searches",
    "reasoning_tokens": "output_reasoning_tokens",
}
_UNIT = re.compile(r"(input|output|cache)_(\w+_)?(tokens|pages)|\w+_searches|(\w+_)?audio_seconds")
_NUMBER = re.compile(r"\d{1,15}")


def read_counts(raw: Fields, *, from_xai: bool = False) -> dict[str, float]:
    """The units that a block reports, with cache and reasoning included in input and output."""
    block = _numbers(raw, depth=3)
    counts = _extracted(block)
    if "billed_units" in block:  # Cohere's other counts include tokens that it does not bill.
        return counts
    for group in (block, *(block.get(key) for key in ("cache_creation", "server_tool_use"))):
        _add_named(counts, fields(group))
    _add_langchain_details(counts, block)

    get = counts.get
    written = get("cache_write_5m_tokens", 0) + get("cache_write_1h_tokens", 0)
    if written > get("cache_write_tokens", 0):
        counts["cache_write_tokens"] = written
    cached = get("cache_read_tokens", 0) + get("cache_write_tokens", 0)
    if cached > get("input_tokens", 0):  # Then the input was counted without the cache.
        counts["input_tokens"] = get("input_tokens", 0) + cached

    sent, received = get("input_tokens", 0), get("output_tokens", 0)
    reasoning = get("output_reasoning_tokens", 0)
    if total := amount(first(block, "total_tokens", "totalTokens", "totalTokenCount")):
        # What only the total holds is reasoning, as with xAI. A total alone is an embedding's.
        if (rest := total - sent - received) > 0:
            counts["output_tokens" if sent or received else "input_tokens"] = received + rest
    elif reasoning > received or (reasoning and from_xai and "completion_tokens_details" in block):
        counts["output_tokens"] = received + reasoning
    return counts


def amount(value: object) -> float:
    """A count or a sum of money; 0 for a value that is neither."""
    if isinstance(value, Decimal) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        value = float(value)
    return min(value, MAX_TOKENS) if isinstance(value, int | float) and 0 < value < 1 << 53 else 0


def _numbers(block: Fields, depth: int) -> dict[str, Any]:
    """A block as extractors need it: plain dicts, valid numbers, and Gemini's keys as in REST."""
    plain: dict[str, Any] = {}
    for key, value in block.items():
        if value is None or type(key) is not str:
            continue
        if type(value) is int:
            value = min(value, MAX_TOKENS) if 0 < value < 1 << 53 else 0
        elif key in ("modality", "ttl"):
            value = str(value.value if isinstance(value, Enum) else value)
        elif isinstance(value, list | tuple):
            value = [_numbers(fields(each), depth - 1) for each in value[:16] if depth]
            key = _camel_case(key)
        elif depth and not isinstance(value, str | float) and (inner := fields(value)):
            value = _numbers(inner, depth - 1)
        else:
            value = amount(value)
        plain[_camel_case(key) if key.endswith("token_count") else key] = value
    return plain


def _camel_case(key: str) -> str:
    head, *rest = key.split("_")
    return head + "".join(map(str.title, rest))


def _extracted(block: dict[str, Any]) -> dict[str, float]:
    shape = next((shape for key, shape in _SHAPES.items() if key in block), None)
    if shape is None:
        return {}
    from genai_prices import extract_usage

    provider, flavor = shape
    if flavor == "responses" and "image_tokens" in fields(block.get("input_tokens_details")):
        flavor = "images" if "text_tokens" in block["input_tokens_details"] else flavor
    whole: dict[str, Any] = _ZEROS | block
    if "billed_units" in block:
        whole["billed_units"] = _ZEROS | dict(fields(block["billed_units"]))
    # Each extractor looks for the block where its provider's response has it.
    response = dict.fromkeys(("usage", "usageMetadata", "usage_info", "tokenUsage"), whole)
    response["response"] = {"usage": whole}
    try:
        usage = extract_usage(response, provider_id=provider, api_flavor=flavor).usage
    except ValueError:
        return {}
    return dict(vars(usage))


def _add_named(counts: dict[str, float], block: Fields) -> None:
    """Add what a block gives under a unit's name or an alias, unless it has been extracted."""
    for key, value in block.items():
        if (unit := _unit(key)) and not counts.get(unit) and not isinstance(value, dict):
            counts[unit] = amount(value)


@lru_cache(maxsize=512)
def _unit(key: str) -> str | None:
    return _ALIASES.get(key) or (key if _UNIT.fullmatch(key) else None)


def _add_langchain_details(counts: dict[str, float], block: Fields) -> None:
    for side in ("input", "output"):
        for key, value in fields(block.get(f"{side}_token_details")).items():
            name = key.removeprefix("priority_").removeprefix("flex_")
            unit = f"{side}_{name}_tokens" if name in ("audio", "reasoning") else name
            _add_named(counts, {unit: value})
