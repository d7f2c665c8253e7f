"""One session's state, held in this process alone."""

from loopfuse._locks import ForkSafeLock
from loopfuse._session.budgets import Budgets
from loopfuse._session.state import State, decode_totals, encode


class LocalCopy:
    """With ``guard.lock`` held: ``load``, change ``state``, ``save``. Then call ``flush``."""

    __slots__ = ("_budgets", "_packed", "guard", "offline", "state", "used_elsewhere")

    def __init__(
        self, budgets: Budgets, state: State | None = None, guard: ForkSafeLock | None = None
    ) -> None:
        self._budgets, self.state, self.guard = budgets, state or State(), guard or ForkSafeLock()
        self._packed = b""
        """The totals of an evicted session, which has no ``state`` until it is loaded."""
        self.offline = False
        """The latest operation had to do without the store."""
        self.used_elsewhere = False
        """Another worker's changes have been read since this was last cleared."""

    def load(self) -> None:
        """Bring ``state`` up to date."""
        if self._packed:
            self.state, self._packed = State(decode_totals(self._packed)), b""

    def save(self) -> bool:
        """Keep the changes. False if ``state`` was replaced, and the operation must run again."""
        spent, self.state.unbilled = self.state.unbilled, (0, 0)
        for period in self._budgets.periods(self.state.totals) if any(spent) else ():
            self._budgets.clients.spend(period, spent)
        return True

    def flush(self) -> None:
        """Do work that is left over from an outage, and needs no lock on this session."""

    def evict_window(self) -> None:
        """Keep only the totals, unless the session is in use at this moment."""
        lock = self.guard.lock
        if lock.acquire(blocking=False):
            try:
                self._drop_window()
            finally:
                lock.release()

    def _drop_window(self) -> None:
        if not self._packed:
            self._packed = encode(self.state.totals)
            del self.state
