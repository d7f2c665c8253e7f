"""The sessions of one detector: found by id, bounded in number, dropped when idle."""

import logging
import weakref
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from loopfuse.keeping.clock import Clock
from loopfuse.keeping.keeper import Keeper
from loopfuse.locks import ForkSafeLock

log = logging.getLogger("loopfuse")
T = TypeVar("T")

#: Sessions that keep their budget after losing their window, at the least.
_MOST_COLD = 50_000


@dataclass(slots=True)
class Seat:
    """A session's place. The session marks its own use here, so that using it takes no lock."""

    id: str
    keeper: Keeper
    used: float = 0.0
    touched: bool = False
    warm: bool = False
    closed: bool = False


class Shelf(Generic[T]):
    """Warm sessions are whole. Cold ones have given up their window to make room."""

    def __init__(self, most: int, idle_seconds: float, clock: Clock) -> None:
        self._most = most
        self._most_cold = max(_MOST_COLD, 5 * most)
        self._idle = idle_seconds
        self._clock = clock
        self._warm: OrderedDict[str, tuple[T, Seat]] = OrderedDict()
        self._cold: OrderedDict[str, tuple[T, Seat]] = OrderedDict()
        # A session that the caller still holds is never forgotten.
        self._known: weakref.WeakValueDictionary[str, T] = weakref.WeakValueDictionary()
        self._guard = ForkSafeLock()
        self._warned: set[str] = set()

    def get(self, session_id: str, make: Callable[[], tuple[T, Seat]]) -> T:
        with self._guard.lock:
            self._drop_if_idle(session_id)
            session = self._known.get(session_id)
            if session is None:
                session, seat = make()
                self._known[session_id] = session
                self._seat(session, seat)
            return session

    def use(self, session: T, seat: Seat) -> None:
        seat.used, seat.touched = self._clock(), True
        if not seat.warm:
            with self._guard.lock:
                if not (seat.warm or seat.closed):
                    self._seat(session, seat)

    def remove(self, seat: Seat) -> bool:
        """Forget a session; False if that was done before."""
        with self._guard.lock:
            if seat.closed:
                return False
            seat.closed = seat.warm = True
            for sessions in (self._warm, self._cold, self._known):
                sessions.pop(seat.id, None)
            return True

    def _drop_if_idle(self, session_id: str) -> None:
        for sessions in (self._warm, self._cold):
            if session_id in sessions and self._is_idle(seat := sessions[session_id][1]):
                del sessions[session_id]
                seat.warm = False

    def _is_idle(self, seat: Seat) -> bool:
        return self._clock() - seat.used > self._idle

    def _seat(self, session: T, seat: Seat) -> None:
        self._cold.pop(seat.id, None)
        self._make_room()
        seat.used, seat.warm = self._clock(), True
        self._warm[seat.id] = (session, seat)

    def _make_room(self) -> None:
        # One that was used since it last came up goes to the back: nearly least recently used.
        for _ in range(2 * len(self._warm)):
            seat = next(iter(self._warm.values()))[1]
            idle = self._is_idle(seat)
            if seat.touched and not idle:
                seat.touched = False
                self._warm.move_to_end(seat.id)
                continue
            if not idle and len(self._warm) < self._most:
                break
            seat.warm = False
            entry = self._warm.pop(seat.id)
            if not idle:
                seat.keeper.shed()
                self._cold[seat.id] = entry
                self._warn("the least used lose their window of steps, and keep their budgets")
            if not self._warm:
                break
        while self._cold:
            idle = self._is_idle(next(iter(self._cold.values()))[1])
            if not idle and len(self._cold) <= self._most_cold:
                break
            self._cold.popitem(last=False)
            if not idle:
                self._warn(f"beyond {self._most_cold:,} more, they lose their budgets too")

    def _warn(self, consequence: str) -> None:
        if consequence not in self._warned:
            self._warned.add(consequence)
            log.warning(
                "More than max_sessions (%d) are open: %s. Close sessions when they end.",
                self._most,
                consequence,
            )
