"""One session's state, held in this process alone."""

from loopfuse._locks import ForkSafeLock
from loopfuse._session.budgets import Budgets
from loopfuse._session.state import State


class LocalCopy:
    """With ``guard.lock`` held: ``load``, change ``state``, ``save``. Then call ``flush``."""

    __slots__ = ("_budgets", "guard", "offline", "state")

    def __init__(
        self, budgets: Budgets, state: State | None = None, guard: ForkSafeLock | None = None
    ) -> None:
        self._budgets, self.state, self.guard = budgets, state or State(), guard or ForkSafeLock()
        self.offline = False
        """The latest operation had to do without the store."""

    def load(self) -> None:
        """Bring ``state`` up to date."""

    def save(self) -> bool:
        """Keep the changes. False if ``state`` was replaced, and the operation must run again."""
        spent, self.state.unbilled = self.state.unbilled, (0, 0)
        for period in self._budgets.periods(self.state.totals) if any(spent) else ():
            self._budgets.clients.spend(period, spent)
        return True

    def flush(self) -> None:
        """Do work that is left over from an outage, and needs no lock on this session."""

    def evict_window(self) -> None:
        """Free the detection state, unless the session is in use at this moment."""
        lock = self.guard.lock
        if lock.acquire(blocking=False):
            try:
                self._drop_window()
            finally:
                lock.release()

    def _drop_window(self) -> None:
        self.state.drop_detection()
