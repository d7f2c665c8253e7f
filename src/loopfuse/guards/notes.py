"""What a subscriber remembers of each session, also of one that is closed and then restored."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from loopfuse._session.events import SessionEvent

T = TypeVar("T")

_MOST_CLOSED = 1000


class Notes(Generic[T]):
    """The integrations close a session whenever a run may be over, and restore it if it goes on.

    The caller holds a lock.
    """

    def __init__(self, make: Callable[[], T], most_open: int) -> None:
        self._make = make
        self._most_open = most_open
        self._open: OrderedDict[str, T] = OrderedDict()
        self._closed: OrderedDict[str, tuple[int, T]] = OrderedDict()

    def of(self, event: SessionEvent) -> T:
        """The notes on an event's session. They are new if only its id has been seen before."""
        name = event.session_id
        if name in self._open:
            notes = self._open.pop(name)
        elif (closed := self._closed.pop(name, None)) and _goes_on(event, closed[0]):
            notes = closed[1]
        else:
            notes = self._make()
        if event.type == "close":
            self._closed[name] = event.usage.tokens, notes
            if len(self._closed) > _MOST_CLOSED:
                self._closed.popitem(last=False)
        else:
            self._open[name] = notes
            if len(self._open) > self._most_open:
                self._open.popitem(last=False)
        return notes


def _goes_on(event: SessionEvent, tokens_at_close: int) -> bool:
    tokens_before = event.usage.tokens - event.added.tokens
    steps_before = event.verdict.step - (event.type in ("step", "verdict"))
    return tokens_before == tokens_at_close and (tokens_before > 0 or steps_before > 0)
