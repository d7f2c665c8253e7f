"""Any value as bounded text, and text as hashed words."""

import dataclasses
import re
import string
import zlib
from collections import deque
from collections.abc import Mapping

import xxhash
from pydantic import BaseModel

#: Characters of one step's replies, arguments or results that are read word by word.
MAX_CHARS = 24_000
#: A value is read to this depth and this many items; the rest does not tell two values apart.
MAX_DEPTH = 64
MAX_ITEMS = 20_000

_SPACES = bytes.maketrans(
    (string.punctuation + "\0" + string.ascii_uppercase).encode(),
    (" " * (len(string.punctuation) + 1) + string.ascii_lowercase).encode(),
)
_WIDE_PUNCTUATION = re.compile(r"[^\w\0-\x7f]+")
# Kana, Han and Hangul. Korean has spaces, but its particles stick to the words.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3]+")
_ESCAPED = re.compile(r"\\u([0-9a-fA-F]{4})")
_BACKSLASHED = re.compile(r"\\[bnrstw]")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def digest(text: str) -> int:
    """A hash that is the same in every process, and fits a signed 64-bit id."""
    return xxhash.xxh3_64_intdigest(encode(text)) >> 1


def leaves(value: object) -> list[tuple[str, str]]:
    """The scalars in a value as (nearest key, text), in an order that ignores key order."""
    found: list[tuple[str, str]] = []
    todo: list[tuple[str, object, int]] = [("", value, 0)]
    room = MAX_ITEMS
    while todo and room > 0:
        key, item, depth = todo.pop()
        if isinstance(item, str):
            found.append((key, item))
        elif item is None or isinstance(item, float):
            found.append((key, "" if item is None else repr(item)))
        elif depth < MAX_DEPTH:
            try:
                inside = _inside(key, item)
            except Exception:  # A host's object may raise anything, and must not raise here.
                inside = type(item).__name__
            if isinstance(inside, str):
                found.append((key, inside))
            else:
                room -= len(inside)
                todo += [(name, part, depth + 1) for name, part in reversed(inside)]
    return found + [(key, item) for key, item, _ in reversed(todo) if isinstance(item, str)]


def _inside(key: str, item: object) -> str | list[tuple[str, object]]:
    if isinstance(item, int):
        return str(item)
    if isinstance(item, Mapping):
        return sorted(((str(name), part) for name, part in item.items()), key=lambda pair: pair[0])
    if isinstance(item, list | tuple | deque):
        return [(key, part) for part in item]
    if isinstance(item, set | frozenset):
        return [(key, part) for part in sorted(item, key=repr)]
    if isinstance(item, BaseModel):
        return [(key, dict(item))]
    if dataclasses.is_dataclass(item):
        return [(field.name, getattr(item, field.name)) for field in dataclasses.fields(item)]
    if isinstance(item, bytes | bytearray | memoryview) or hasattr(item, "__array_interface__"):
        data = item.tobytes() if hasattr(item, "tobytes") else item
        return f"[bytes {xxhash.xxh3_64_hexdigest(data)}]"  # type: ignore[arg-type]
    text = str(item)
    if _ADDRESS.search(text) and getattr(item, "__dict__", None):
        return [(key, vars(item))]  # The default repr says where it lives, not what it holds.
    return _ADDRESS.sub("", text)


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "\n".join(f"{key}: {text}" if key else text for key, text in leaves(value))


def bounded(text: str, limit: int = MAX_CHARS) -> str:
    """Keep both ends of a long text, and a digest of the rest so that a change there shows."""
    if len(text) > limit:
        middle = encode(text[limit // 2 : -limit // 2]).translate(None, b"0123456789")
        text = f"{text[: limit // 2]} cut{zlib.crc32(middle)}x {text[-limit // 2 :]}"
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
    """One line of at most about ``limit`` characters, from the start and the end."""
    if len(text) > 4 * limit:
        text = f"{text[: 2 * limit]} … {text[-2 * limit :]}"
    text = " ".join(text.split())
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {text[-limit // 2 :]}"
    return text if text.isascii() else encode(text).decode()
