"""Untrusted text, made fit for one line of a message, a log or a terminal."""

import functools
import json

from loopfuse._values.credentials import redacted


def quote(text: str) -> str:
    """Text as one quoted line, so that a tool's output cannot pass for our instructions."""
    return json.dumps(printable(text), ensure_ascii=False)


def printable(text: str) -> str:
    """Text without line breaks, control characters or lone surrogates."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def clean_name(text: str) -> str:
    """A tool's or model's name, fit for a log line or a store. A model can make up any name."""
    return _clean_name(text[:512])


@functools.lru_cache(maxsize=1024)
def _clean_name(text: str) -> str:
    return printable(redacted(text)[:128])
