"""The default store: this process's memory."""

from loopfuse.locks import ForkSafeLock
from loopfuse.stores.base import Spent, Window

#: Hours and days that are kept: more than one, for a clock that is set back.
_KEPT = 3


class MemoryStore:
    """Clients' spending. With this store, the sessions themselves live in their detector."""

    url = "memory://"

    def __init__(self) -> None:
        self._periods: dict[int, dict[int, dict[str, Spent]]] = {}
        self._guard = ForkSafeLock()

    def spent(self, window: Window) -> Spent:
        clients = self._periods.get(window.seconds, {}).get(window.number, {})
        return clients.get(window.client, Spent())

    def spend(self, windows: list[Window], bill: Spent) -> None:
        with self._guard.lock:
            for window in windows:
                self._put(window, self.spent(window).plus(bill))

    def _put(self, window: Window, spent: Spent) -> None:
        period = self._periods.setdefault(window.seconds, {})
        period.setdefault(window.number, {})[window.client] = spent
        if len(period) > _KEPT:
            del period[next(iter(period))]
