"""The text that stands for binary, hidden and unreadable content.

Placeholders are ordinary text, so they mean the same in a recording as in the live step.
"""

import hmac
import re

import xxhash

_UNREADABLE = "<loopfuse:unreadable "
HIDDEN = re.compile(r"\[hidden(?: [0-9a-f]{12})?\]")


def placeholder(kind: str, data: str | bytes | bytearray) -> str:
    """Stands for content that is told apart by digest and never embedded."""
    raw = data.encode(errors="replace") if isinstance(data, str) else data
    return f"[{kind} {xxhash.xxh3_64_hexdigest(raw)[:12]}]"


def hidden(secret: str) -> str:
    """Stands for a credential or for hidden fields.

    A weak password can be guessed from its digest, so text that is shown or written goes through
    ``without_digests`` or ``with_keyed_digests``.
    """
    return placeholder("hidden", secret)


def without_digests(text: str) -> str:
    return HIDDEN.sub("[hidden]", text) if "[hidden " in text else text


def with_keyed_digests(text: str, key: bytes) -> str:
    """Digests that still tell secrets apart, but confirm no guess without ``key``."""

    def keyed(match: re.Match[str]) -> str:
        return f"[hidden {hmac.digest(key, match[0].encode(), 'sha256').hex()[:12]}]"

    return HIDDEN.sub(keyed, text) if "[hidden " in text else text


def unreadable(value: object) -> str:
    """Stands for a value, or the rest of one, whose content is unknown."""
    return f"{_UNREADABLE}{type(value).__name__}>"


def is_unknown(text: str) -> bool:
    """Whether any part of the value that gave this text could not be read."""
    return "<" in text and _UNREADABLE in text  # The search for one character is much faster.
