"""Plain values out of whatever a transcript, an SDK or a tool holds."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import xxhash

from loopfuse.errors import InputError

MAX_VALUES = 5_000_000
MAX_DEPTH = 200

Fields = Mapping[str, Any]

_MOST_ODD_VALUES = 20_000
_ENCODER = json.JSONEncoder(ensure_ascii=False, sort_keys=True)


def fields(value: object) -> Fields:
    """The keys of a dict or the attributes of an object; nothing for any other value."""
    if type(value) is dict:
        return value
    if value is None:
        return {}
    own: Fields | None = getattr(value, "__dict__", None)
    if extra := getattr(value, "__pydantic_extra__", None):
        return {**(own or {}), **extra}
    if isinstance(value, Mapping):
        return value
    return own or {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}


def items(value: object) -> list[Any]:
    """The members of a list; nothing for any other value."""
    return value if isinstance(value, list) else list(value) if isinstance(value, tuple) else []


def first(source: Fields, *keys: str) -> Any:
    """The first of these keys that has a value."""
    for key in keys:
        if (value := source.get(key)) is not None:
            return value
    return None


def name_of(value: object) -> str | None:
    """An id or a name as text. Numbers count; an empty or odd value is none."""
    if isinstance(value, str):
        return value or None
    return str(value) if type(value) in (int, float) else None


def flag(value: object) -> bool | None:
    """True or false, also as other programs spell them; None for anything else."""
    if value is None or isinstance(value, bool):
        return value
    word = (name_of(value) or "").strip().lower()
    return True if word in ("true", "yes", "1") else False if word in ("false", "no", "0") else None


def too_deep(value: object) -> bool:
    """Whether parsed JSON nests past the limit."""
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        nodes = [node for node in level if isinstance(node, dict | list)]
        if not nodes:
            return False
        level = [x for node in nodes for x in (node.values() if isinstance(node, dict) else node)]
    return True


def parsed(value: Any) -> Any:
    """JSON text as the value that it spells; anything else as it is."""
    if not isinstance(value, str):
        return value
    try:
        result = msgspec.json.decode(value)
    except (ValueError, RecursionError):
        return value
    return value if value.count("[") + value.count("{") > MAX_DEPTH and too_deep(result) else result


def as_text(value: object, limit: int = MAX_VALUES) -> str:
    """Any value as text, the same for equal copies."""
    return value if isinstance(value, str) else _ENCODER.encode(json_safe(value, limit))


def canonical(value: object) -> str:
    """Like ``as_text``, but for hashing: compact, and quick enough for every step."""
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value, enc_hook=json_safe, order="sorted").decode()
    except Exception:  # Keys that are no text, lone surrogates, a value that contains itself.
        return as_text(value, _MOST_ODD_VALUES)


def json_safe(value: object, limit: int = MAX_VALUES) -> Any:
    """Any value as one that every JSON writer accepts, cut off after ``limit`` members."""
    return _json_safe(value, (), iter(range(limit)))


def _json_safe(value: Any, parents: tuple[int, ...], room: Iterator[int]) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < 64 else hex(value)
    if isinstance(value, float):
        return float(value) if value - value == 0 else str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return placeholder("bytes", bytes(value))
    if id(value) in parents or len(parents) >= MAX_DEPTH // 2:
        return "..."
    parents = (*parents, id(value))

    def inner(member: object) -> Any:
        return _json_safe(member, parents, room)

    try:
        if getattr(value, "ndim", 0) and hasattr(value, "tobytes"):  # Its text leaves most out.
            return placeholder("array", value.tobytes())
        if isinstance(value, list | tuple | set | frozenset):
            members = [inner(member) for member, _ in zip(value, room, strict=False)]
            return members if isinstance(value, list | tuple) else sorted(members, key=str)
        plain = value if isinstance(value, dict | Mapping) else _plain(value)
        if not isinstance(plain, dict | Mapping):
            return inner(plain)
        return {str(inner(k)): inner(v) for (k, v), _ in zip(plain.items(), room, strict=False)}
    except Exception:  # The host's own code ran, and may raise anything.
        return f"<{type(value).__name__}>"


def _plain(value: object) -> object:
    """An object's own text where it has one; its default text would be an address."""
    kind: Any = type(value)
    is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields__")
    if is_record or (kind.__repr__ is object.__repr__ and kind.__str__ is object.__str__):
        return fields(value) or f"<{kind.__name__}>"
    return str(value)


def placeholder(kind: str, data: str | bytes) -> str:
    """Stands for binary content, which is told apart by digest and never embedded."""
    raw = data if isinstance(data, bytes) else data.encode(errors="replace")
    return f"[{kind} {xxhash.xxh3_64_hexdigest(raw)[:12]}]"


def quote(text: str) -> str:
    """Text as one quoted line, so that a tool's output cannot pass for our instructions."""
    return json.dumps(printable(text), ensure_ascii=False)


def printable(text: str) -> str:
    """Text without line breaks, control characters or lone surrogates."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def clean_name(text: str) -> str:
    """A tool's or model's name, fit for a log line or a store. A model can make up any name."""
    return printable(text[:128])


def expect(kind: type, value: object, taker: str) -> None:
    """Refuse a wrong argument before it can leave a session half changed."""
    if not isinstance(value, kind):
        misplaced = kind is not str and isinstance(value, list | dict)
        hint = "; a list of messages goes to feed" if misplaced else ""
        raise InputError(f"{taker} takes a {kind.__name__}, not {type(value).__name__}{hint}")
