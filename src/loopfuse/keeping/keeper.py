"""Look after one session's state in this process."""

from collections.abc import Callable
from typing import TypeVar

from loopfuse.keeping.budgets import Budgets
from loopfuse.keeping.state import State
from loopfuse.locks import ForkSafeLock

T = TypeVar("T")


class Keeper:
    """Runs one operation at a time on the state. Sessions share no lock."""

    __slots__ = ("_budgets", "_guard", "_state")

    def __init__(self, budgets: Budgets, state: State | None = None) -> None:
        self._budgets = budgets
        self._state = state or State()
        self._guard = ForkSafeLock()

    def run(self, operation: Callable[[State], T]) -> tuple[T, bool]:
        """The operation's result, and whether it had to do without the store."""
        with self._guard.lock:
            result = operation(self._state)
            if self._state.bill:
                self._pay()
            return result, False

    def shed(self) -> None:
        """Free the window's memory, unless the session is in use at this moment."""
        lock = self._guard.lock
        if lock.acquire(blocking=False):
            try:
                self._shed()
            finally:
                lock.release()

    def _shed(self) -> None:
        self._state.drop_trail()

    def _pay(self) -> None:
        bill, self._state.bill = self._state.bill, None
        if bill and (windows := self._budgets.windows(self._state.ledger)):
            self._budgets.store.spend(windows, bill)
