"""A circuit breaker, so that a store that is down costs one time-out and not one for each call."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from loopfuse._locks import ForkSafeLock
from loopfuse.stores.base import Store

log = logging.getLogger("loopfuse")
T = TypeVar("T")


class Unreachable(Exception):
    """The store failed or gave no answer in time. This never reaches the host."""


class CircuitBreaker:
    """Opens at the first failure, and lets one call through after the store's ``retry_after``."""

    def __init__(self, store: Store) -> None:
        self._name = type(store).__name__.removesuffix("Store") or "The store"
        self._retry_after: float = getattr(store, "retry_after", 5.0)
        self._retry_at: float | None = None
        self._guard = ForkSafeLock()

    @property
    def is_open(self) -> bool:
        return self._retry_at is not None and time.monotonic() < self._retry_at

    def call(self, command: Callable[[], T]) -> T:
        if self.is_open:
            raise Unreachable
        if half_open := self._retry_at is not None:
            self._retry_at = time.monotonic() + self._retry_after  # One thread tries, not all.
        try:
            reply = command()
        except Exception as error:
            with self._guard.lock:
                first = self._retry_at is None
                self._retry_at = time.monotonic() + self._retry_after
            if first:
                log.warning("%s failed, so this process goes on alone: %r", self._name, error)
            raise Unreachable from error
        if half_open:
            self._retry_at = None
            log.warning("%s is back.", self._name)
        return reply
