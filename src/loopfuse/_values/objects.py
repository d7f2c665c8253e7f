"""What a Python object holds, as far as that can be learned without consuming it or doing I/O."""

import argparse
import array
import dataclasses
import datetime
import decimal
import fractions
import functools
import inspect
import io
import ipaddress
import pathlib
import types
import uuid
from collections import UserString
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pydantic
from pydantic.fields import FieldInfo

#: Types whose text is their whole value.
_SPELLED = (
    complex,
    range,
    datetime.timedelta,
    datetime.tzinfo,
    decimal.Decimal,
    fractions.Fraction,
    ipaddress.IPv4Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Address,
    ipaddress.IPv6Network,
    pathlib.PurePath,
    pydantic.AnyUrl,
    uuid.UUID,
    UserString,
)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_STREAM_METHODS = ("__next__", "__anext__", "__aiter__", "__await__", "read", "fileno")


class Unreadable(Exception):
    """A value's content cannot be known, or is too large to be read."""


class Binary(NamedTuple):
    """Content that is compared by digest. It is fetched only once its size has been accepted."""

    kind: str
    size: int
    fetch: Callable[[], bytes | bytearray]


class Attributes(NamedTuple):
    """An object's state, split by whether its class means it to be seen."""

    shown: dict[str, Any]
    hidden: dict[str, Any]
    own_text: Callable[[object], str] | None
    """Prints the object, if its class defines how. The class may then hide any attribute."""


def content(value: Any, most_values: int) -> object:
    """A simpler value with the same content, ``Binary`` content, or ``Attributes``."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, _SPELLED):
        return str(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return Binary("bytes", len(value), lambda: value)
    if isinstance(value, memoryview | array.array):
        return Binary("bytes", memoryview(value).nbytes, value.tobytes)
    if isinstance(value, io.BytesIO | io.StringIO):
        return value.getvalue()
    if isinstance(value, BaseException) and not is_record(type(value)):
        return Attributes({type(value).__name__: value.args}, vars(value), None)
    if isinstance(value, np.ndarray | np.generic):
        return _array(value, most_values)
    if read := _library_reader(type(value)):  # type: ignore[arg-type]
        return read(value, most_values)
    return _attributes(value, most_values)


def _array(value: Any, most_values: int) -> object:
    if isinstance(value, np.memmap) or (value.dtype.hasobject and value.size > most_values):
        raise Unreadable
    if value.dtype.hasobject or not value.ndim:
        return value.tolist()
    return Binary("array", value.nbytes, value.tobytes)


def _image(image: Any, _: int) -> Binary:
    if getattr(image, "tile", None):  # Pillow has not yet read these parts of the file.
        raise Unreadable
    return Binary("image", 4 * image.width * image.height, image.tobytes)


def _response(response: Any, _: int) -> dict[str, object]:
    # Asking for the content of a streamed response would download it.
    if not isinstance(vars(response).get("_content"), bytes):
        raise Unreadable
    body = response.content
    is_text = len(body) < 1 << 22 and b"\0" not in body
    return {
        "status": response.status_code,
        "body": body.decode(errors="backslashreplace") if is_text else body,
    }


def _table(table: Any, most_values: int) -> object:
    if table.size + len(table) > most_values:
        raise Unreadable
    names = ["index", *map(str, table.columns)]
    return [_row(names, row) for row in table.itertuples(name=None)]


def _row(names: Sequence[str], cells: Iterable[object]) -> object:
    """A dict, or a list of them where columns share a name, as they may after a join."""
    pairs = zip(names, cells, strict=True)
    return dict(pairs) if len(set(names)) == len(names) else [{name: cell} for name, cell in pairs]


#: By package and class name, so that no library has to be imported.
_LIBRARY_READERS: dict[tuple[str, str], Callable[[Any, int], object]] = {
    ("sqlite3", "Row"): lambda row, _: _row(row.keys(), row),
    ("sqlalchemy", "Row"): lambda row, _: _row(row._fields, row),
    ("PIL", "Image"): _image,
    ("requests", "Response"): _response,
    ("httpx", "Response"): _response,
    ("httpx2", "Response"): _response,
    ("pandas", "NAType"): lambda *_: None,
    ("pandas", "DataFrame"): _table,
    ("pandas", "Series"): lambda series, most_values: _table(series.to_frame(), most_values),
}


@functools.lru_cache(maxsize=1024)
def _library_reader(kind: type) -> Callable[[Any, int], object] | None:
    names = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_LIBRARY_READERS[name] for name in names if name in _LIBRARY_READERS), None)


def is_record(kind: type) -> bool:
    """Whether a class declares its fields."""
    return (
        hasattr(kind, "__dataclass_fields__")
        or hasattr(kind, "__pydantic_fields__")
        or hasattr(kind, "__attrs_attrs__")
        or issubclass(kind, msgspec.Struct)
    )


class _Layout(NamedTuple):
    slots: tuple[str, ...]
    shown: frozenset[str] | None
    """The fields that may be seen; ``None`` if the class declares no fields."""
    own_text: Callable[[object], str] | None


def _attributes(value: Any, most_values: int) -> Attributes:
    layout = _layout(type(value))  # type: ignore[arg-type]
    own = getattr(value, "__dict__", None) or {}
    if layout is None or len(own) > most_values:
        raise Unreadable
    state, extra = dict(own), {}
    if isinstance(value, pydantic.BaseModel):
        extra = value.model_extra or {}
        if len(extra) > most_values:
            raise Unreadable
        state |= extra | (value.__pydantic_private__ or {})
    else:
        state |= {name: getattr(value, name) for name in layout.slots if hasattr(value, name)}
    found = Attributes({}, {}, layout.own_text)
    for name, member in state.items():
        declared = layout.shown is None or name in layout.shown or name in extra
        (found.shown if declared and name[:1] != "_" else found.hidden)[name] = member
    is_empty_record = layout.shown is not None and not state
    if not (found.shown or (found.hidden and layout.own_text) or is_empty_record):
        raise Unreadable
    return found


@functools.lru_cache(maxsize=1024)
def _layout(kind: Any) -> _Layout | None:
    """``None`` for a class whose content is not in its attributes: a stream, or native code."""
    slots = tuple(
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and name != "__dict__"
    )
    if is_record(kind):
        # The ``__repr__`` that dataclasses and attrs generate has no source file.
        code = getattr(inspect.unwrap(kind.__repr__), "__code__", None)
        written = code is not None and not code.co_filename.startswith("<")
        own_text = written and kind.__repr__ is not pydantic.BaseModel.__repr__
        shown = _shown_fields(kind) if kind.__repr__ is not object.__repr__ else frozenset()
        return _Layout(slots, shown, repr if own_text else None)
    if issubclass(kind, _NAMESPACES):
        return _Layout(slots, None, own_text=None)
    native = any(inspect.isbuiltin(vars(base).get("__new__")) for base in kind.__mro__[:-1])
    lazy = hasattr(kind, "__iter__") and not hasattr(kind, "__len__")
    if native or lazy or any(hasattr(kind, method) for method in _STREAM_METHODS):
        return None
    own_text = kind.__repr__ is not object.__repr__ or kind.__str__ is not object.__str__
    return _Layout(slots, None, str if own_text else None)


def _shown_fields(kind: Any) -> frozenset[str]:
    if hasattr(kind, "__pydantic_fields__"):
        return frozenset(n for n, field in kind.__pydantic_fields__.items() if not _hides(field))
    if hasattr(kind, "__attrs_attrs__"):
        return frozenset(field.name for field in kind.__attrs_attrs__ if field.repr is True)
    if issubclass(kind, msgspec.Struct):
        return frozenset(kind.__struct_fields__)
    return frozenset(
        field.name
        for field in dataclasses.fields(kind)
        if field.repr
        and not any(map(_hides, (field.default, *getattr(field.type, "__metadata__", ()))))
    )


def _hides(field: object) -> bool:
    return isinstance(field, FieldInfo) and bool(
        field.exclude or not field.repr or getattr(field, "exclude_if", None)
    )
