"""Calls per minute, hour and day for each client key, across sessions."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass

from loopfuse.errors import ConfigError
from loopfuse.stores import RedisStore, Store, open_store
from loopfuse.stores.breaker import Unreachable

#: Added to a wait, so that it ends after the oldest call has left the window, not as it does.
_MARGIN = 0.001


@dataclass(frozen=True, slots=True)
class Allowance:
    """A rate limiter's answer. It is true if the call may go ahead."""

    allowed: bool
    retry_after: float
    """Seconds until a refused call would be allowed; 0 for an allowed one."""
    remaining: int
    """Calls that could still be made right now."""
    degraded: bool = False
    """Redis failed, so only the calls of this process were counted."""

    def __bool__(self) -> bool:
        return self.allowed


class RateLimiter:
    """Moving windows: no minute, hour or day ever holds more calls than its limit. Thread-safe.

    ``store`` is a Redis URL or a detector's ``store``, to share the counts between workers.
    """

    def __init__(
        self,
        per_minute: int | None = None,
        per_hour: int | None = None,
        per_day: int | None = None,
        store: str | Store | None = None,
    ) -> None:
        from loopfuse.guards.windows import Limit, LocalWindows, shared_windows  # Slow to import.

        limits = []
        for name, seconds, calls in (
            ("per_minute", 60, per_minute),
            ("per_hour", 3600, per_hour),
            ("per_day", 86_400, per_day),
        ):
            if calls is not None:
                if type(calls) is not int or calls < 1:
                    raise ConfigError(f"{name} must be a whole number above 0, not {calls!r}")
                limits.append(Limit(calls, seconds))
        if not limits:
            raise ConfigError("RateLimiter needs per_minute, per_hour or per_day")
        opened = open_store(store)
        if not isinstance(opened, RedisStore | None):
            raise ConfigError(
                f"RateLimiter shares its counts in Redis, not in {type(opened).__name__}"
            )
        self._local = LocalWindows(limits)
        self._shared = shared_windows(opened, limits) if opened else None

    def acquire(self, key: str) -> Allowance:
        """Count one call if every window has room for it. A refused call is not counted."""
        key, degraded = str(key), False
        if self._shared:
            # Calls are counted locally too, so that the limits hold if Redis fails or restarts.
            own = self._local.take(key, record=False)
            with suppress(Unreachable):
                shared = self._shared(key, own.free > 0)
                free = min(own.free, shared.free)
                if free > 0:
                    self._local.take(key)
                return _allowance(free, max(own.wait, shared.wait), False)
            degraded = True
        return _allowance(*self._local.take(key), degraded)

    def wait(self, key: str, timeout: float | None = None) -> Allowance:
        """Sleep until a call is allowed. Refuses at once if ``timeout`` seconds are too few."""
        deadline = _deadline(timeout)
        while _worth_waiting(allowance := self.acquire(key), deadline):
            time.sleep(allowance.retry_after)
        return allowance

    async def await_turn(self, key: str, timeout: float | None = None) -> Allowance:
        """``wait``, with the event loop left free."""
        deadline = _deadline(timeout)
        while _worth_waiting(allowance := await asyncio.to_thread(self.acquire, key), deadline):
            await asyncio.sleep(allowance.retry_after)
        return allowance


def _allowance(free: int, wait: float, degraded: bool) -> Allowance:
    if free > 0:
        return Allowance(True, 0.0, free - 1, degraded)
    return Allowance(False, wait + _MARGIN, 0, degraded)


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _worth_waiting(allowance: Allowance, deadline: float) -> bool:
    return not allowance and time.monotonic() + allowance.retry_after <= deadline
