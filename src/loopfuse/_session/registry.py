"""The sessions of one detector: found by id, bounded in number, and cut down when idle."""

import logging
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from loopfuse._locks import ForkSafeLock
from loopfuse._session.clock import Clock
from loopfuse._session.local import LocalCopy
from loopfuse.config import Config

log = logging.getLogger("loopfuse")
S = TypeVar("S")

#: Sessions that keep their totals after losing their window, at the least.
_MOST_EVICTED = 50_000
_MOST_SUSPENDED = 1000


@dataclass(slots=True)
class Entry:
    """A session's place in the registry. Marking it as used needs no lock."""

    id: str
    copy: LocalCopy
    notes: dict[Hashable, Any] = field(default_factory=dict)
    parent: Any = None
    """The session that was named as this one's parent."""
    blocks: list[Any] = field(default_factory=list)
    """Its open ``with`` blocks. See ``scopes.py``."""
    used_at: float = 0.0
    referenced: bool = False
    active: bool = False
    closed: bool = False


class Registry(Generic[S]):
    """A session is active, evicted (it has lost its window of steps) or suspended."""

    def __init__(self, config: Config, clock: Clock) -> None:
        self._most = most = config.max_sessions
        self._most_evicted = max(_MOST_EVICTED, 5 * most)
        self._window_seconds = config.session_idle_seconds
        self._totals_seconds = max(config.totals_idle_seconds, self._window_seconds)
        self._clock = clock
        self._active: OrderedDict[str, tuple[S, Entry]] = OrderedDict()
        self._evicted: OrderedDict[str, tuple[S, Entry]] = OrderedDict()
        self._suspended: OrderedDict[str, tuple[S, Entry]] = OrderedDict()
        self._with_notes: OrderedDict[str, Entry] = OrderedDict()
        """Evicted sessions that keep their notes, which may hold transcript text, until idle."""
        # A session that the caller still holds is never forgotten.
        self._known: weakref.WeakValueDictionary[str, S] = weakref.WeakValueDictionary()
        self._guard = ForkSafeLock()
        self._warned: set[str] = set()

    def get(self, session_id: str, make: Callable[[str], tuple[S, Entry]]) -> S:
        with self._guard.lock:
            self._expire(session_id)
            session = self._known.get(session_id)
            if session is None:
                session, entry = make(session_id)
                self._known[session_id] = session
                self._activate(session, entry)
            return session

    def touch(self, session: S, entry: Entry) -> None:
        entry.used_at, entry.referenced = self._clock(), True
        if not (entry.active or entry.closed):
            with self._guard.lock:
                if not (entry.active or entry.closed):
                    self._activate(session, entry)

    def suspend(self, session: S, entry: Entry) -> S | None:
        """Returns the oldest suspended session, to be closed, if it is idle or one too many."""
        with self._guard.lock:
            if entry.closed:
                return None
            self._unlist(entry)
            self._suspended[entry.id] = session, entry
            idle = self._idle(next(iter(self._suspended.values()))[1]) > self._window_seconds
            if (idle and len(self._suspended) > 1) or len(self._suspended) > _MOST_SUSPENDED:
                return self._suspended.popitem(last=False)[1][0]
            return None

    def remove(self, entry: Entry) -> bool:
        """Forget a session. False if that was done before."""
        with self._guard.lock:
            if entry.closed:
                return False
            entry.closed = True
            self._unlist(entry)
            self._known.pop(entry.id, None)
            return True

    def _unlist(self, entry: Entry) -> None:
        entry.active = False
        for sessions in (self._active, self._evicted, self._suspended, self._with_notes):
            sessions.pop(entry.id, None)

    def _idle(self, entry: Entry) -> float:
        return self._clock() - entry.used_at

    def _activate(self, session: S, entry: Entry) -> None:
        self._unlist(entry)
        self._make_room()
        entry.used_at, entry.active = self._clock(), True
        self._active[entry.id] = session, entry

    def _make_room(self) -> None:
        # Second-chance (CLOCK) eviction, which approximates least recently used.
        for _ in range(2 * len(self._active)):
            session, entry = next(iter(self._active.values()))
            idle = self._idle(entry) > self._window_seconds
            if entry.referenced and not idle:
                entry.referenced = False
                self._active.move_to_end(entry.id)
                continue
            if not idle and len(self._active) < self._most:
                break
            self._evict(session, entry)
            if not idle:
                self._warn("the least used lose their window of steps, and keep their budgets")
            if not self._active:
                break
        while self._with_notes:
            if self._idle(next(iter(self._with_notes.values()))) <= self._window_seconds:
                break
            self._with_notes.popitem(last=False)[1].notes = {}
        while self._evicted:
            expired = self._idle(next(iter(self._evicted.values()))[1]) > self._totals_seconds
            if not expired and len(self._evicted) <= self._most_evicted:
                break
            self._unlist(next(iter(self._evicted.values()))[1])
            if not expired:
                self._warn(f"beyond {self._most_evicted:,} more, the oldest lose their budgets")

    def _evict(self, session: S, entry: Entry) -> None:
        self._unlist(entry)
        entry.copy.evict_window()
        if self._idle(entry) > self._window_seconds:
            entry.notes = {}
        elif entry.notes:
            self._with_notes[entry.id] = entry
        self._evicted[entry.id] = session, entry

    def _expire(self, session_id: str) -> None:
        if listed := self._active.get(session_id) or self._evicted.get(session_id):
            idle = self._idle(listed[1])
            if idle > self._totals_seconds:
                self._unlist(listed[1])
            elif idle > self._window_seconds and listed[1].active:
                self._evict(*listed)

    def _warn(self, consequence: str) -> None:
        if consequence not in self._warned:
            self._warned.add(consequence)
            log.warning(
                "More than max_sessions (%d) are open: %s. Close sessions when they end.",
                self._most,
                consequence,
            )
