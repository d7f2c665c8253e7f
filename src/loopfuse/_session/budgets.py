"""Hard limits on steps, time, calls, tokens and money."""

from collections.abc import Iterator
from typing import NamedTuple

from loopfuse._session.clock import Clock
from loopfuse._session.state import SessionTotals, State, TurnState
from loopfuse.config import Config
from loopfuse.stores import Period
from loopfuse.stores.memory import PeriodTotals, added

_PERIODS = {"hour": 3600, "day": 86_400}


class BudgetStatus(NamedTuple):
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


def _if_near(name: str, used: float, limit: float, last: float) -> Iterator[BudgetStatus]:
    """The status, if only a tenth is left, or two more steps like the last would use it up."""
    if used + max(limit / 10, 2 * last) >= limit:
        yield BudgetStatus(name, used, limit, used >= limit * (1 - 1e-12))


class Budgets:
    """Compares a session's state with the limits. Only budgets that are near them are returned."""

    def __init__(self, config: Config, clients: PeriodTotals, clock: Clock | None) -> None:
        self._budget = budget = config.budget
        self.clients = clients
        self._clock = clock
        self.calls = {name: tool.max_calls for name, tool in config.tools.items() if tool.max_calls}
        self._client_limits = [
            (name, unit, seconds, limit)
            for period, seconds in _PERIODS.items()
            for unit, unit_name in enumerate(("tokens", "cost"))
            if (limit := getattr(budget, name := f"client_{unit_name}_per_{period}"))
        ]
        self._lengths = sorted({seconds for _, _, seconds, _ in self._client_limits})
        self._limits_spending = bool(budget.tokens or budget.cost or self._client_limits)

    def needs_prices(self, totals: SessionTotals) -> bool:
        budget = self._budget
        of_client = budget.client_cost_per_hour or budget.client_cost_per_day
        return bool(budget.cost or (of_client and totals.client is not None))

    def periods(self, totals: SessionTotals) -> list[Period]:
        """The current hour and day of the session's client, where they have a limit."""
        if totals.client is None or not self._lengths:
            return []
        now = self._clock() if self._clock else totals.timeline.now
        if now is None:
            return []
        return [Period(seconds, int(now // seconds), totals.client) for seconds in self._lengths]

    def of_turn(self, totals: SessionTotals) -> list[BudgetStatus]:
        """The turn's steps, seconds and calls."""
        budget, turn, now = self._budget, totals.turn, totals.timeline.now
        found: list[BudgetStatus] = []
        if budget.steps and turn.steps:
            found += _if_near("steps", turn.steps, budget.steps, 1)
        if budget.seconds and turn.started is not None and now is not None:
            found += _if_near("seconds", now - turn.started, budget.seconds, 0)
        for tool, used in turn.calls.items():
            # The last allowed call may be what finishes the task; only one more ends it.
            if (limit := self.calls.get(tool)) and used >= limit:
                found.append(BudgetStatus("calls", used, limit, used > limit, tool))
        return found

    def of_spending(self, state: State) -> list[BudgetStatus]:
        """The session's and the client's tokens and cost."""
        found: list[BudgetStatus] = []
        if not self._limits_spending:
            return found
        budget, totals = self._budget, state.totals
        if budget.tokens:
            found += _if_near("tokens", totals.tokens, budget.tokens, totals.last_tokens)
        if budget.cost:
            found += _if_near("cost", totals.cost, budget.cost, totals.last_cost)
        last = totals.last_tokens, totals.last_cost
        for period in self.periods(totals):
            spent = added(self.clients.total(period), state.unbilled)
            for name, unit, seconds, limit in self._client_limits:
                if seconds == period.seconds:
                    found += _if_near(name, spent[unit], limit, last[unit])
        return found

    def of_next_call(self, turn: TurnState, tool: str) -> list[BudgetStatus]:
        """The tool's budget, if it has no call left."""
        limit = self.calls.get(tool)
        used = turn.calls.get(tool, 0) + turn.running.get(tool, 0)
        return [BudgetStatus("calls", used, limit, True, tool)] if limit and used >= limit else []
