"""The bookkeeping of one call on a session: its time, its tokens and what there is to tell."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass

from loopfuse.config import Config
from loopfuse.judge import Judge
from loopfuse.keeping.announcer import EventType, SessionEvent
from loopfuse.keeping.budgets import Budgets
from loopfuse.keeping.clock import Clock, advance
from loopfuse.keeping.prices import cost_of
from loopfuse.keeping.spending import book, spending_of, summed
from loopfuse.keeping.state import State, Tally
from loopfuse.keeping.wording import Wording
from loopfuse.step import Step
from loopfuse.stores.base import Spent
from loopfuse.transcripts import Event, Update
from loopfuse.verdict import Action, Verdict

#: Seconds that one reply may take. Time beyond that was spent waiting for a person.
_SLOW_REPLY = 45


@dataclass(frozen=True, slots=True)
class Rules:
    """What all sessions of a detector share."""

    config: Config
    judge: Judge
    budgets: Budgets
    wording: Wording
    clock: Clock | None
    encoder_id: str


class Clerk:
    """Made for one call on a session, and dropped after it."""

    def __init__(self, rules: Rules, state: State, session_id: str, *, watched: bool) -> None:
        self.rules = rules
        self.state = state
        self.ledger = ledger = state.ledger
        self.events: list[SessionEvent] | None = [] if watched else None
        """What happened, for subscribers."""
        self.alarms: list[Verdict] = []
        """New nudges and stops, for the log."""
        self.costly = False
        """The session's cost has just passed ``budget.cost_alert``."""
        self.unpriced: str | None = None
        """A model that a cost budget needs a price for."""
        self._session_id = session_id
        self._added: list[tuple[str, Tally]] = []
        self._new = False
        self._time: float | None = None
        self._started = time.perf_counter() if watched else 0.0
        if ledger.encoder != rules.encoder_id:
            if ledger.encoder:
                state.trail.forget_vectors()
                state.rewrite = True
            ledger.encoder = rules.encoder_id

    def latest(self) -> Verdict:
        return self.ledger.latest or self.standing()

    def standing(self) -> Verdict:
        """The verdict where there is nothing new to judge."""
        return self.ledger.turn.stop or self.rules.wording.quiet(self.ledger.steps)

    def _tick(self, stamp: float | None, *, use_clock: bool = True) -> float | None:
        """The session's time at an event, or ``None`` if it is not known."""
        clock, ledger = self.rules.clock, self.ledger
        self._time = clock() if stamp is None and clock and use_clock else stamp
        if self._time is None:
            return None
        now = advance(ledger.timeline, self._time, stamp is None)
        if ledger.turn.started is None:
            ledger.turn.started = now
        return now

    def _times(self, update: Update, *, working: bool) -> Iterator[tuple[Event, float | None]]:
        """Each event of one feed, with its time. ``working``: the reply before them made calls.

        The clock tells when the last event happened, not when those before it did.
        """
        events = [*update.events, update.pending] if update.pending else update.events
        last = max(len(update.events) - 1, 0)
        awaited = self._awaited(events, working)
        for n, event in enumerate(events):
            now = self._tick(event.time, use_clock=n in (last, awaited))
            yield event, self.ledger.timeline.now if n + 1 == awaited else now

    def _awaited(self, events: list[Event], working: bool) -> int | None:
        """Which event is a user message that was waited for: the replies cannot explain the gap."""
        clock, timeline = self.rules.clock, self.ledger.timeline
        if clock is None or timeline.now is None or not timeline.from_clock:
            return None
        for n, event in enumerate(events):
            if isinstance(event, Step):
                working = bool(event.calls)
            elif not working:
                replies = sum(isinstance(each, Step) for each in events)
                idled = clock() + timeline.offset - timeline.now >= _SLOW_REPLY * replies
                return n if idled and all(each.time is None for each in events) else None
        return None

    def _book(self, tally: Tally, model: str, account: dict[str, Tally]) -> None:
        rules, ledger, state = self.rules, self.ledger, self.state
        tokens = tally.input + tally.output
        if not tokens:
            return
        when = time.time() if self._time is None else self._time
        cost = cost_of(tally, model, rules.config.prices, when)
        if cost is None:
            tally.unpriced = tokens
            if rules.budgets.needs_prices(ledger):
                self.unpriced = model
        else:
            tally.cost = cost
            alert = rules.config.budget.cost_alert
            self.costly |= alert is not None and ledger.cost < alert <= ledger.cost + cost
        book(ledger, account, model, tally)
        self._added.append((model, tally))
        if ledger.client is not None:
            state.bill = Spent(tokens, tally.cost).plus(state.bill or Spent())

    def _give(self, verdict: Verdict) -> Verdict:
        ledger, last = self.ledger, self.ledger.latest
        if verdict.action is not Action.CONTINUE:
            # In watch-only mode a stop is reached again at every step.
            self._new = not (last and last.action is verdict.action is Action.STOP)
            if self._new:
                self.alarms.append(verdict)
            if verdict.action is Action.STOP and verdict.enforced:
                ledger.turn.stop = verdict
        ledger.latest = verdict
        return verdict

    def _tell(
        self, what: EventType, verdict: Verdict, step: Step | None = None, text: str | None = None
    ) -> Verdict:
        if self.events is not None:
            ledger = self.ledger
            started, self._started = self._started, time.perf_counter()
            event = SessionEvent(
                type=what,
                session_id=self._session_id,
                client=ledger.client,
                metadata={} if ledger.metadata == "{}" else json.loads(ledger.metadata),
                verdict=verdict,
                new=self._new,
                step=step,
                text=text,
                time=self._time,
                usage=spending_of(ledger),
                added=summed(self._added),
                seconds=self._started - started,
            )
            self.events.append(event)
            self._added, self._new = [], False
        return verdict
