"""Compare by identity the arguments that cannot be read, such as connections and clients."""

import os
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from loopfuse._locks import ForkSafeLock
from loopfuse._values.objects import is_record
from loopfuse._values.placeholders import is_unknown, placeholder, unreadable
from loopfuse._values.reader import Reader
from loopfuse.step import ToolCall

#: How many objects one session remembers, and how many the whole process keeps alive.
_MOST = 64
_DATA = (str, int, float, bytes, type(None), dict, list, tuple, set, frozenset)


@dataclass
class _Holder:
    """Keeps alive an object that takes no weak reference, so that no other gets its ``id``."""

    value: object


_HOLDERS: OrderedDict[int, _Holder] = OrderedDict()
_GUARD = ForkSafeLock()


def _reference(value: object) -> Callable[[], object]:
    try:
        return weakref.ref(value)
    except TypeError:
        holder = _HOLDERS.setdefault(id(value), _Holder(value))
        _HOLDERS.move_to_end(id(value))
        if len(_HOLDERS) > _MOST:
            _HOLDERS.popitem(last=False)
        return weakref.ref(holder)


class OpaqueArguments:
    """The unreadable objects that one session's tools were given lately."""

    def __init__(self) -> None:
        self._names: OrderedDict[tuple[str, int], tuple[Callable[[], object], str]] = OrderedDict()
        self._tools: set[str] = set()

    def named(self, call: ToolCall) -> ToolCall:
        """The call, with a name in place of each such object that its tool has had before.

        A new object stays unknown, except in the tool's first call, which can repeat nothing.
        """
        first = call.name not in self._tools
        self._tools.add(call.name)
        reader, changed = _NamingReader(self, call.name, first=first), {}
        for parameter, value in call.arguments.items():
            before, text = reader.named, reader.text(value)
            if reader.named > before:
                changed[parameter] = text
        return call.model_copy(update={"arguments": call.arguments | changed}) if changed else call

    def find(self, tool: str, value: object) -> str | None:
        # While the reference is alive, so is the object, and no other can have its id.
        known = self._names.get((tool, id(value)))
        return self.keep(tool, value, known[1]) if known and known[0]() is not None else None

    def keep(self, tool: str, value: object, name: str) -> str:
        with _GUARD.lock:
            self._names.pop((tool, id(value)), None)
            self._names[tool, id(value)] = _reference(value), name
            if len(self._names) > _MOST:
                self._names.popitem(last=False)
        return name


class _NamingReader(Reader):
    """Containers and records are read by content, since the model may have chosen part of it."""

    def __init__(self, objects: OpaqueArguments, tool: str, *, first: bool) -> None:
        super().__init__()
        self._objects, self._tool, self._first = objects, tool, first
        self._trial = Reader()
        self.named = 0

    def plain(self, value: Any) -> Any:
        if isinstance(value, _DATA):
            return super().plain(value)
        name = self._objects.find(self._tool, value)
        if name is None:
            if is_record(type(value)) or isinstance(value, Mapping):
                if (plain := super().plain(value)) != unreadable(value):
                    return plain
            elif not is_unknown(text := self._trial.text(value)):
                return text
            name = placeholder(type(value).__name__, os.urandom(8))
            self._objects.keep(self._tool, value, name)
            if not self._first:
                return self._unreadable(value)
        self.named += 1
        return name
