"""Look into the dicts, lists and SDK objects of a transcript, whatever their types."""

from collections.abc import Mapping
from typing import Any

import msgspec

from loopfuse.errors import InputError

MAX_VALUES = 5_000_000
MAX_DEPTH = 200

Fields = Mapping[str, Any]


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


def expect(kind: type, value: object, taker: str) -> None:
    """Refuse a wrong argument before it can leave a session half changed."""
    if not isinstance(value, kind):
        misplaced = kind is not str and isinstance(value, list | dict)
        hint = "; a list of messages goes to feed" if misplaced else ""
        raise InputError(f"{taker} takes a {kind.__name__}, not {type(value).__name__}{hint}")
