"""A detector's connection to its store: the circuit breaker, and a cache of clients' totals."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from loopfuse.stores.base import Change, Period, Record, Store, Totals
from loopfuse.stores.breaker import CircuitBreaker
from loopfuse.stores.memory import PeriodTotals, added

T = TypeVar("T")


class StoreClient(PeriodTotals):
    """Its totals are those last read, plus what is unsent. A failure raises ``Unreachable``."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.breaker = CircuitBreaker(store)
        self.timeout: float = getattr(store, "timeout", 5.0)
        self.place = getattr(store, "url", id(store))
        self._store = store
        self._unsent: dict[Period, Totals] = {}
        self._pid = os.getpid()

    def read(self, session_id: str, version: str, periods: Sequence[Period]) -> Record:
        def read() -> Record:
            record = self._store.read(session_id, version, periods)
            for period, total in zip(periods, record.totals, strict=True):
                with self._guard.lock:
                    self._set(period, added(total, self._unsent.get(period, (0, 0))))
            return record

        return self._call(read)

    def write(self, session_id: str, change: Change) -> bool:
        written = self._call(lambda: self._store.write(session_id, change))
        for period in change.periods if written else ():
            super().spend(period, change.spent)
        return written

    def spend(self, period: Period, spent: Totals) -> None:
        """Count spending that could not be written with its session. It is sent later."""
        super().spend(period, spent)
        self._queue(period, spent)

    def _call(self, command: Callable[[], T]) -> T:
        if self._unsent:
            self.breaker.call(self._send_unsent)
        return self.breaker.call(command)

    def _send_unsent(self) -> None:
        while True:
            with self._guard.lock:
                if not self._own_unsent():
                    return
                period, spent = self._unsent.popitem()
            try:
                self._store.spend(period, spent)
            except Exception:
                self._queue(period, spent)
                raise

    def _queue(self, period: Period, spent: Totals) -> None:
        with self._guard.lock:
            unsent = self._own_unsent()
            unsent[period] = added(spent, unsent.get(period, (0, 0)))

    def _own_unsent(self) -> dict[Period, Totals]:
        if self._pid != os.getpid():  # After a fork, the parent sends what was queued before it.
            self._pid, self._unsent = os.getpid(), {}
        return self._unsent
