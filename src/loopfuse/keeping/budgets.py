"""Hard limits on steps, time, calls, tokens and money."""

from collections.abc import Iterator
from typing import NamedTuple

from loopfuse.config import Config
from loopfuse.keeping.clock import Clock
from loopfuse.keeping.state import Ledger, State, Turn
from loopfuse.stores.base import Spent, Store, Window

_PERIODS = {"hour": 3600, "day": 86_400}


class Gauge(NamedTuple):
    """How much of one budget is used."""

    name: str
    used: float
    limit: float
    spent: bool
    tool: str = ""

    @property
    def key(self) -> str:
        return self.name + self.tool

    def show(self, amount: float) -> str:
        if "cost" in self.name:
            return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.2g}"
        return f"{amount:,.0f} s" if self.name == "seconds" else f"{amount:,.0f}"


def _near(name: str, used: float, limit: float, last: float) -> Iterator[Gauge]:
    # Near is the last tenth, or as much as two more steps like the last would take.
    if used + max(limit / 10, 2 * last) >= limit:
        yield Gauge(name, used, limit, used >= limit * (1 - 1e-12))


class Budgets:
    """Reads a session's state against the limits. Holds no state of its own."""

    def __init__(self, config: Config, store: Store, clock: Clock | None) -> None:
        self._budget = budget = config.budget
        self.store = store
        self._clock = clock
        self.calls = {name: tool.max_calls for name, tool in config.tools.items() if tool.max_calls}
        self._client = [
            (name, unit, seconds, limit)
            for period, seconds in _PERIODS.items()
            for unit in Spent._fields
            if (limit := getattr(budget, name := f"client_{unit}_per_{period}"))
        ]
        self._periods = sorted({seconds for _, _, seconds, _ in self._client})
        self._client_cost = any(unit == "cost" for _, unit, _, _ in self._client)
        self._on_money = bool(budget.tokens or budget.cost or self._client)

    def needs_prices(self, ledger: Ledger) -> bool:
        return bool(self._budget.cost or (self._client_cost and ledger.client is not None))

    def windows(self, ledger: Ledger) -> list[Window]:
        """The hour and the day in which the session's client is spending, where they are capped."""
        if ledger.client is None or not self._periods:
            return []
        now = self._clock() if self._clock else ledger.timeline.now
        if now is None:
            return []
        return [Window(seconds, int(now // seconds), ledger.client) for seconds in self._periods]

    def of_turn(self, ledger: Ledger) -> list[Gauge]:
        """The turn's budgets that are spent or nearly so."""
        budget, turn, now = self._budget, ledger.turn, ledger.timeline.now
        found: list[Gauge] = []
        if budget.steps and turn.steps:
            found += _near("steps", turn.steps, budget.steps, 1)
        if budget.seconds and turn.started is not None and now is not None:
            found += _near("seconds", now - turn.started, budget.seconds, 0)
        for tool, used in turn.calls.items():
            # The last allowed call may be what finishes the task; only one more ends it.
            if (limit := self.calls.get(tool)) and used >= limit:
                found.append(Gauge("calls", used, limit, used > limit, tool))
        return found

    def of_money(self, state: State) -> list[Gauge]:
        """The session's and the client's budgets that are spent or nearly so."""
        found: list[Gauge] = []
        if not self._on_money:
            return found
        budget, ledger = self._budget, state.ledger
        if budget.tokens:
            found += _near("tokens", ledger.tokens, budget.tokens, ledger.last_tokens)
        if budget.cost:
            found += _near("cost", ledger.cost, budget.cost, ledger.last_cost)
        last = Spent(ledger.last_tokens, ledger.last_cost)
        for window in self.windows(ledger):
            spent = self.store.spent(window).plus(state.bill or Spent())
            for name, unit, seconds, limit in self._client:
                if seconds == window.seconds:
                    found += _near(name, getattr(spent, unit), limit, getattr(last, unit))
        return found

    def of_next_call(self, turn: Turn, tool: str) -> list[Gauge]:
        """The tool's budget, if it has no call left."""
        limit = self.calls.get(tool)
        used = turn.calls.get(tool, 0) + turn.running.get(tool, 0)
        return [Gauge("calls", used, limit, True, tool)] if limit and used >= limit else []
