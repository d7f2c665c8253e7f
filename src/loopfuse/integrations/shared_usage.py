"""Find the tokens of sub-agents in a usage object that a framework shares between runs."""

import weakref
from collections import Counter
from typing import Any, Self

from loopfuse._locks import ForkSafeLock
from loopfuse.step import Usage
from loopfuse.transcripts.usage import read_usage

_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_GUARD = ForkSafeLock()
_BY_ID: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class SharedUsage:
    """How much of a framework's running total the monitored runs that share it have counted."""

    def __init__(self, total: object) -> None:
        self._total = total
        self._counted = _counts(total)
        self._runs = 0

    @classmethod
    def join(cls, total: object) -> Self:
        """Begin a run that adds to this total. What it holds already is not the run's."""
        with _GUARD.lock:
            shared: Self | None = _BY_ID.get(id(total))
            if shared is None or not shared._runs:
                shared = _BY_ID[id(total)] = cls(total)
            shared._runs += 1
            return shared

    def leave(self) -> None:
        with _GUARD.lock:
            self._runs -= 1

    def add_own(self, usage: object) -> None:
        """Note the usage of a reply that a monitored run counts as its step."""
        with _GUARD.lock:
            self._counted += _counts(usage)

    def take_rest(self) -> Usage | None:
        """What no run has counted, once.

        It waits while another monitored run is under way, whose reply may be in the total already.
        """
        with _GUARD.lock:
            if self._runs > 1:
                return None
            rest = _counts(self._total) - self._counted
            self._counted += rest
        return Usage.model_validate(rest) if rest else None


def _counts(source: object) -> Counter[str]:
    usage = read_usage(source) or Usage()
    return Counter({name: getattr(usage, name) for name in _COUNTS})
