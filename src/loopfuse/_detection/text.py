"""Text cut to size, hashed and split into words."""

import re
import string

import xxhash

from loopfuse._values.credentials import masked
from loopfuse._values.placeholders import without_digests

#: Characters of one step's replies, arguments or results that are read word by word.
MAX_CHARS = 24_000

_SPACES = bytes.maketrans(
    (string.punctuation + "\0" + string.ascii_uppercase).encode(),
    (" " * (len(string.punctuation) + 1) + string.ascii_lowercase).encode(),
)
_WIDE_PUNCTUATION = re.compile(r"[^\w\0-\x7f]+")
# Kana, Han and Hangul. Korean has spaces, but its particles stick to the words.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]+")
_ESCAPED = re.compile(r"\\u([0-9a-fA-F]{4})")
_BACKSLASHED = re.compile(r"\\[bnrstw]")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def digest(text: str) -> int:
    """A hash that is the same in every process, and fits a signed 64-bit id."""
    return xxhash.xxh3_64_intdigest(encode(text)) >> 1


def bounded(text: str, limit: int = MAX_CHARS) -> str:
    """Keep both ends of a long text, and a digest of the rest so that a change there shows.

    Credentials become placeholders, which differ as the credentials do.
    """
    if len(text) > limit:
        middle = encode(text[limit // 2 : -limit // 2])
        cut = f"cut{xxhash.xxh32_intdigest(middle) % 10**7}x"  # Too short to be masked as an id.
        text = f"{masked(text, 0, limit // 2)} {cut} {masked(text, len(text) + -limit // 2)}"
    else:
        text = masked(text)
    if "\\u" in text:  # JSON as most serialisers write Korean, Japanese and Chinese
        text = _ESCAPED.sub(lambda match: chr(int(match[1], 16)), text)
    return text


def split(text: str) -> list[bytes]:
    """Lower-case words; overlapping pairs of characters where a script has no word breaks."""
    if "\\" in text:
        text = _BACKSLASHED.sub(" ", text)
    if not text.isascii():
        text = _UNSPACED.sub(_pairs, _WIDE_PUNCTUATION.sub(" ", text.lower()))
    return encode(text).translate(_SPACES).split()


def _pairs(match: re.Match[str]) -> str:
    run = match[0]
    return f" {' '.join(map(str.__add__, run, run[1:])) or run} "


def excerpt(text: str, limit: int) -> str:
    """One line of at most about ``limit`` characters, from both ends, without credentials."""
    if len(text) > 4 * limit:
        return shorten(
            f"{masked(text, 0, 2 * limit)} … {masked(text, len(text) - 2 * limit)}", limit
        )
    return shorten(masked(text), limit)


def shorten(text: str, limit: int) -> str:
    """``excerpt``, for text that has been through ``bounded``."""
    text = without_digests(text)
    if len(text) > 4 * limit:
        text = f"{text[: 2 * limit]} … {text[-2 * limit :]}"
    text = " ".join(text.split())
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {text[-limit // 2 :]}"
    return text if text.isascii() else encode(text).decode()
