"""Read any value into one that JSON can hold, with a limit on the work.

What is hidden, binary or unreadable becomes a placeholder.
"""

import json
import sys
from collections import deque
from collections.abc import Callable, Collection, ItemsView, Iterable, KeysView, Mapping, ValuesView
from itertools import islice
from typing import Any

import msgspec

from loopfuse._values.access import MAX_DEPTH, MAX_VALUES
from loopfuse._values.credentials import REACH, is_credential, masked
from loopfuse._values.objects import Attributes, Binary, Unreadable, content, is_record
from loopfuse._values.placeholders import hidden, placeholder, unreadable

#: The members of containers, and the characters of text, that are read of one step.
STEP_VALUES, STEP_CHARS = 100_000, 4_000_000
#: Hashing is fast, so this many bytes of binary content count as one character.
_BYTES_PER_CHAR = 16
#: An object counts as this many values, besides its attributes.
_VALUES_PER_OBJECT = 4
_DEPTH = MAX_DEPTH // 2
#: What is kept of a container or a text that does not fit.
_FIRST_MEMBERS, _FIRST_CHARS = 10, 2000

#: The fields of a header, a variable or a tag that is written as a record.
_NAMED_VALUES = (("name", "value"), ("key", "value"), ("Name", "Value"), ("Key", "Value"))
_SCALARS = frozenset({type(None), bool, int, float})
_SEQUENCES = (list, tuple, deque, KeysView, ValuesView, ItemsView)
_COMPACT = msgspec.json.Encoder(order="sorted")
_SPACED = json.JSONEncoder(ensure_ascii=False, sort_keys=True)


def json_safe(value: object, limit: int = MAX_VALUES) -> Any:
    """Any value as one that every JSON writer accepts, cut off after ``limit`` members."""
    return Reader(limit, sys.maxsize, mask_keys=False).plain(value)


def as_text(value: object, limit: int = MAX_VALUES) -> str:
    """Any value as text, the same for equal copies."""
    return value if isinstance(value, str) else _SPACED.encode(json_safe(value, limit))


def canonical(value: object) -> str:
    """Like ``as_text``, but compact and quicker, for hashing."""
    return Reader(MAX_VALUES, sys.maxsize, mask_keys=False).text(value)


def compact(plain: Any) -> str:
    """A JSON value as text with sorted keys and no spaces, unless it is text already."""
    return plain if isinstance(plain, str) else _COMPACT.encode(plain).decode()


def map_text(plain: Any, change: Callable[[str], str]) -> Any:
    """A JSON value with each piece of text changed, keys included."""
    if isinstance(plain, dict):
        return {change(key): map_text(member, change) for key, member in plain.items()}
    if isinstance(plain, list):
        return [map_text(member, change) for member in plain]
    return change(plain) if isinstance(plain, str) else plain


class Reader:
    """Reads the values of one step, which share its limits.

    With ``mask_keys``, the values of keys such as ``password`` are hidden. Credentials inside text
    are left for ``masked``, since only a small part of a long text is kept.
    """

    def __init__(
        self, values: int = STEP_VALUES, chars: int = STEP_CHARS, *, mask_keys: bool = True
    ) -> None:
        self._values, self._chars, self._mask_keys = values, chars, mask_keys
        self._parents: list[int] = []
        self._all_json = True
        self._hidden = 0
        """How many objects with hidden parts have been read."""
        self._strict = False
        """Whether a digest is being made, which is useless if any part is unreadable."""

    def text(self, value: object, name: str = "") -> str:
        """A value as ``compact`` text. ``name`` is the key that it stands under."""
        if name and is_credential(name, value):
            return self._secret(value)
        if type(value) is str and len(value) <= self._chars:
            self._chars -= len(value)
            return value
        # Work that finds a value to be odd is lost, so it is done only once.
        self._all_json = self._all_json and self._take_if_json(value)
        if self._all_json:
            try:
                return _COMPACT.encode(value).decode()
            except ValueError:  # A lone surrogate, or an integer of thousands of digits.
                pass
        return compact(self.plain(value))

    def _take_if_json(self, value: object) -> bool:
        """Count a value that is already what ``plain`` would make of it, as most are."""
        values, chars = self._values, self._chars
        level: list[Any] = [value]
        for _ in range(_DEPTH):
            below: list[Any] = []
            for each in level:
                kind = type(each)
                if kind is str:
                    chars -= len(each)
                elif kind is dict or kind is list:
                    values -= len(each)
                    if values < 0:
                        return False
                    below += each.values() if kind is dict else each
                    for key in each if kind is dict else ():
                        if type(key) is not str or is_credential(key, each[key]):
                            return False
                        chars -= len(key)
                elif kind not in _SCALARS or (kind is float and each - each != 0):
                    return False
            if chars < 0:
                return False
            if not (level := below):
                self._values, self._chars = values, chars
                return True
        return False

    def plain(self, value: Any) -> Any:
        """A value as text, numbers, lists and dicts."""
        kind = type(value)
        if kind is str:
            return self._string(value)
        if value is None or kind is bool or (kind is int and value.bit_length() < 64):
            return value
        if kind is float:
            return value if value - value == 0 else str(value)
        if id(value) in self._parents:
            return "..."
        self._parents.append(id(value))
        try:
            if len(self._parents) > _DEPTH:
                raise Unreadable
            return self._convert(value)
        except Exception:  # The host's own code may have run, and may raise anything.
            return self._unreadable(value)
        finally:
            self._parents.pop()

    def _convert(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return self._mapping(value)
        if kind is list or kind is tuple:
            return self._members(value)
        if not is_record(kind):
            if isinstance(value, str):
                return self._string(str.__str__(value))
            if isinstance(value, int):
                number = int(value)
                return number if number.bit_length() < 64 else self._string(hex(number))
            if isinstance(value, float):
                return self.plain(float(value))
            if isinstance(value, tuple) and hasattr(value, "_asdict"):
                return self._mapping(value._asdict())
            # A mapping that can be closed is a file or a connection.
            if isinstance(value, Mapping) and not hasattr(kind, "close"):
                return self._mapping(value)
            if isinstance(value, _SEQUENCES):
                return self._members(value)
            if isinstance(value, set | frozenset):
                return sorted(self._members(value), key=str)
        self._values -= _VALUES_PER_OBJECT
        if self._values < 0:
            raise Unreadable
        found = content(value, self._values)
        if isinstance(found, Attributes):
            return self._object(value, found)
        if not isinstance(found, Binary):
            return self.plain(found)
        if found.size // _BYTES_PER_CHAR > self._chars:
            raise Unreadable
        self._chars -= found.size // _BYTES_PER_CHAR
        return placeholder(found.kind, found.fetch())

    def _string(self, text: str) -> str:
        if len(text) > self._chars:
            kept = min(self._chars, _FIRST_CHARS)
            self._chars = max(self._chars - REACH, 0)
            text = f"{masked(text, 0, kept) if kept else ''}{self._unreadable(text)}"
        else:
            self._chars -= len(text)
        return text if text.isascii() else text.encode(errors="replace").decode()

    def _members(self, value: Collection[Any]) -> list[Any]:
        members = [*map(self.plain, self._within_limit(value))]
        for n, name in enumerate(members[:-1] if self._mask_keys else ()):
            # A value follows its name in a pair, and its option in a command's arguments.
            if type(name) is str and (len(members) == 2 or name.startswith("--")):
                members[n + 1] = self._unless_secret(name, members[n + 1])
        return members if len(members) >= len(value) else [*members, self._unreadable(value)]

    def _mapping(self, value: Mapping[Any, Any]) -> dict[str, Any]:
        plain, count = {}, 0
        for key, member in self._within_limit(value.items()):
            name = self._string(key) if type(key) is str else str(self.plain(key))
            secret = self._mask_keys and is_credential(name, member)
            plain[name] = self._secret(member) if secret else self.plain(member)
            count += 1
        for name, key in _NAMED_VALUES if self._mask_keys else ():
            if key in plain and type(plain.get(name)) is str:
                plain[key] = self._unless_secret(plain[name], plain[key])
        return plain if count >= len(value) else {**plain, "...": self._unreadable(value)}

    def _unless_secret(self, name: str, plain: Any) -> Any:
        is_text = type(plain) is str and not plain.startswith("-")
        return self._secret(plain) if is_text and is_credential(name, plain) else plain

    def _within_limit(self, members: Collection[Any]) -> Iterable[Any]:
        for member in islice(members, _FIRST_MEMBERS) if len(members) > self._values else members:
            if self._values <= 0 or self._chars <= 0:
                return
            self._values -= 1
            yield member

    def _object(self, value: object, attributes: Attributes) -> Any:
        shown, concealed, own_text = attributes
        if not own_text:
            plain = self._mapping(shown)
            return {**plain, "_": self._secret(concealed)} if concealed else plain
        # The object's text may leave out part of its content, so a digest of that goes with it.
        before = self._hidden
        self._hidden += bool(concealed)
        digest = self._digest(shown | concealed)
        # The text may also print hidden fields. It is made only of content that is in memory.
        text = type(value).__name__ if self._hidden > before else own_text(value)
        return f"{self._string(text)} {digest}"

    def _secret(self, value: object) -> str:
        self._hidden += 1
        try:
            return self._digest(value)
        except Unreadable:
            return self._unreadable(value)

    def _digest(self, value: object) -> str:
        strict, self._strict = self._strict, True
        try:
            return hidden(compact(self.plain(value)))
        finally:
            self._strict = strict

    def _unreadable(self, value: object) -> str:
        if self._strict:
            raise Unreadable
        return unreadable(value)
