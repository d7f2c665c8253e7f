"""Hard limits on steps, time, calls, tokens and money."""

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
    tool: str = ""
    inclusive: bool = False
    """It is spent only above its limit."""
    inherited: bool = False
    """It is a parent session's."""

    @property
    def spent(self) -> bool:
        return self.used > self.limit if self.inclusive else self.used >= self.limit * (1 - 1e-12)

    @property
    def key(self) -> str:
        return self.name + self.tool

    def amount(self, tokens: float, cost: float) -> float:
        """Whichever of the two this budget counts."""
        return cost if "cost" in self.name else tokens * ("tokens" in self.name)

    def show(self, amount: float) -> str:
        if "cost" in self.name:
            return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.2g}"
        return f"{amount:,.0f} s" if self.name == "seconds" else f"{amount:,.0f}"

    def is_near(self, last: float) -> bool:
        """Whether only a tenth is left, or two more steps like the last would use it up."""
        return self.used + max(self.limit / 10, 2 * last) >= self.limit


class Budgets:
    """Compares a session's state with the limits. It holds no state of its own."""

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
        """The turn's steps, seconds and calls, where they are near their limits."""
        budget, turn, now = self._budget, totals.turn, totals.timeline.now
        found = []
        if budget.steps and turn.steps:
            found.append(BudgetStatus("steps", turn.steps, budget.steps))
        if budget.seconds and turn.started is not None and now is not None:
            found.append(BudgetStatus("seconds", now - turn.started, budget.seconds))
        found = [status for status in found if status.is_near(status.name == "steps")]
        for tool, used in turn.calls.items():
            # The last allowed call may be what finishes the task; only one more ends it.
            if (limit := self.calls.get(tool)) and used >= limit:
                found.append(BudgetStatus("calls", used, limit, tool, inclusive=True))
        return found

    def of_spending(self, state: State) -> list[BudgetStatus]:
        """All limits on the session's and the client's tokens and cost."""
        budget, totals = self._budget, state.totals
        found = []
        if budget.tokens:
            found.append(BudgetStatus("tokens", totals.tokens, budget.tokens))
        if budget.cost:
            found.append(BudgetStatus("cost", totals.cost, budget.cost))
        for period in self.periods(totals):
            spent = added(self.clients.total(period), state.unbilled)
            for name, unit, seconds, limit in self._client_limits:
                if seconds == period.seconds:
                    found.append(BudgetStatus(name, spent[unit], limit))
        return found

    def for_descendant(self, state: State, depth: int) -> list[BudgetStatus]:
        """The limits that this session puts on a sub-agent, ``depth`` levels below it."""
        found = self.of_spending(state)
        if self._budget.depth and depth > self._budget.depth:
            found.append(BudgetStatus("depth", depth, self._budget.depth))
        return [status._replace(inherited=True) for status in found]

    def of_next_call(self, turn: TurnState, tool: str) -> list[BudgetStatus]:
        """The tool's budget, if it has no call left."""
        limit = self.calls.get(tool)
        used = turn.calls.get(tool, 0) + turn.running.get(tool, 0)
        return [BudgetStatus("calls", used, limit, tool)] if limit and used >= limit else []
