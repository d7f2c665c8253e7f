"""A store in this process's memory."""

import time
from collections import OrderedDict
from collections.abc import Sequence

from loopfuse._locks import ForkSafeLock
from loopfuse.stores.base import Change, Period, Record, Totals

#: Hours and days that are kept. More than one are, in case the clock is set back.
_KEPT_PERIODS = 3


def added(a: Totals, b: Totals) -> Totals:
    return a[0] + b[0], a[1] + b[1]


class PeriodTotals:
    """What each client has spent in the latest hours and days."""

    def __init__(self) -> None:
        self._totals: dict[int, dict[int, dict[str, Totals]]] = {}
        self._guard = ForkSafeLock()
        self.place: object = id(self)
        """Equal for two of these that hold the same totals."""

    def total(self, period: Period) -> Totals:
        return (
            self._totals.get(period.seconds, {}).get(period.number, {}).get(period.client, (0, 0))
        )

    def spend(self, period: Period, spent: Totals) -> None:
        with self._guard.lock:
            self._set(period, added(self.total(period), spent))

    def _set(self, period: Period, total: Totals) -> None:
        periods = self._totals.setdefault(period.seconds, {})
        periods.setdefault(period.number, {})[period.client] = total
        if len(periods) > _KEPT_PERIODS:
            del periods[next(iter(periods))]


class MemoryStore(PeriodTotals):
    """Shares sessions and budgets between the detectors of one process, as tests may want."""

    def __init__(self) -> None:
        super().__init__()
        self._sessions: OrderedDict[str, tuple[float, Record]] = OrderedDict()
        self._sessions_guard = ForkSafeLock()

    def read(self, session_id: str, version: str, periods: Sequence[Period]) -> Record:
        expires, record = self._sessions.get(session_id, (0.0, None))
        if record is None or expires < time.monotonic():
            record = Record("", {})
        return record._replace(totals=[self.total(period) for period in periods])

    def write(self, session_id: str, change: Change) -> bool:
        with self._sessions_guard.lock:
            old, now = self.read(session_id, "", ()), time.monotonic()
            if old.version != change.expected:
                return False
            fields = change.fields if change.replace else {**old.fields, **change.fields}
            self._sessions[session_id] = now + change.ttl, Record(change.version, fields)
            self._sessions.move_to_end(session_id)
            while next(iter(self._sessions.values()))[0] < now:
                self._sessions.popitem(last=False)
            for period in change.periods:
                self.spend(period, change.spent)
            return True
