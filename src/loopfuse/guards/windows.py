"""The moving windows of ``limits``, with all of a key's windows checked and recorded in one act.

``limits`` hits one window at a time, so a refusal by the hour would use up the minute. Here a key
has one log of calls, as long as its longest window, and each window is a view of that log.
"""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable
from importlib.resources import files
from typing import NamedTuple

from limits.storage import MemoryStorage, RedisStorage

from loopfuse._locks import ForkSafeLock
from loopfuse.stores import RedisStore


class Limit(NamedTuple):
    calls: int
    seconds: int


class Capacity(NamedTuple):
    """The calls left in the tightest window before this one, and the seconds until one frees."""

    free: int
    wait: float


class _Unswept(MemoryStorage):
    """Without the library's sweeper, a thread that copies every log each 10 ms and frees no key.

    No setting turns it off. This module uses private parts, so ``limits`` is pinned to one series.
    """

    def _MemoryStorage__schedule_expiry(self) -> None:
        pass


class LocalWindows:
    """``limits`` are in order, shortest window first."""

    def __init__(self, limits: list[Limit]) -> None:
        self._limits = limits
        self._storage = _Unswept()
        self._storage.timer.cancel()
        self._last_call: OrderedDict[str, float] = OrderedDict()
        self._guard = ForkSafeLock()

    def take(self, key: str, *, record: bool = True) -> Capacity:
        key = hashlib.sha256(key.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        storage, longest = self._storage, self._limits[-1]
        with self._guard.lock:
            now = time.time()
            log = storage.events.get(key, [])
            if log and (ahead := log[0].atime - now) > 0:  # The clock was set back.
                for entry in log:
                    entry.atime -= ahead
            free, wait = longest.calls, 0.0
            for calls, seconds in self._limits:
                oldest, used = storage.get_moving_window(key, calls, seconds)
                free = min(free, calls - used)
                if used >= calls:
                    wait = max(wait, oldest + seconds - now)
            if record and free > 0:
                del log[used:]
                storage.acquire_entry(key, *longest)
                storage.locks.clear()  # Ours is enough, and a fork could leave one of these held.
                self._last_call[key] = now
                self._last_call.move_to_end(key)
                while next(iter(self._last_call.values())) < now - longest.seconds:
                    storage.clear(self._last_call.popitem(last=False)[0])
        return Capacity(free, wait)


def shared_windows(store: RedisStore, limits: list[Limit]) -> Callable[[str, bool], Capacity]:
    """``LocalWindows.take`` in Redis, in one round trip. It may raise ``Unreachable``."""
    source = b"local function window(KEYS, ARGV)\n%s\nend\n" % RedisStorage.SCRIPT_MOVING_WINDOW
    source += b"local function acquire(KEYS, ARGV)\n%s\nend\n" % (
        RedisStorage.SCRIPT_ACQUIRE_MOVING_WINDOW
    )
    source += (files(__package__) / "windows.lua").read_bytes()
    figures = [figure for limit in limits for figure in limit]
    # Limiters with other limits keep other logs, since each trims its log to its own.
    run = store.script(source, ":".join(["rate", *map(str, figures)]))

    def take(key: str, record: bool) -> Capacity:
        free, wait = run(key, [int(record), *figures])
        return Capacity(free, float(wait))

    return take
