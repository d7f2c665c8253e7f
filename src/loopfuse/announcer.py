"""Tell subscribers and the log what happened in a session."""

import json
import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from loopfuse.clerk import Clerk, EventType, News
from loopfuse.spending import Spending
from loopfuse.step import Step
from loopfuse.verdict import Action, Verdict

log = logging.getLogger("loopfuse")
# The host gets each verdict anyway, so unlike faults they are not printed unless it asks.
verdict_log = log.getChild("verdicts")
verdict_log.addHandler(logging.NullHandler())

#: A fault that goes on is logged again after this many seconds.
_REMINDER = 3600


@dataclass(frozen=True, slots=True)
class SessionEvent:
    """One thing that happened in a session. Only ``step``, ``text`` and the verdict's ``message``
    hold transcript text."""

    type: EventType
    """``step``: one was counted. ``turn``: a person spoke. ``charge``: tokens were counted without
    a step. ``verdict``: one was reached between steps, in a stream or by such tokens. ``resume``
    and ``close``: those calls."""
    session_id: str
    client: str | None
    metadata: Mapping[str, Any]
    verdict: Verdict
    """While a stop holds, that same stop."""
    new: bool
    """The verdict is a nudge or a stop that no event has carried before, on any worker."""
    step: Step | None
    text: str | None
    """What the person said, on a turn."""
    time: float | None
    """Its timestamp or the clock's reading, where either was used."""
    usage: Spending
    """The session's totals so far."""
    added: Spending
    """What this event adds to them."""
    seconds: float
    """The time that loopfuse took over it, not counting the store."""


Subscriber = Callable[[SessionEvent], object]


def degraded(verdict: Verdict) -> Verdict:
    return verdict.model_copy(update={"degraded": True})


class Announcer:
    def __init__(self) -> None:
        self.subscribers: list[Subscriber] = []
        self._logged: dict[str, float] = {}

    def announce(self, session_id: str, clerk: Clerk, without_store: bool) -> None:
        """Called with no lock held, so a subscriber may use the session."""
        for verdict in clerk.alarms:
            verdict_log.log(
                logging.WARNING if verdict.action is Action.STOP else logging.INFO,
                "%s session %.200r at step %d (%s): %s",
                verdict.action if verdict.enforced else f"would {verdict.action}",
                session_id,
                verdict.step,
                verdict.kind,
                verdict.reason,
            )
        if clerk.costly:
            log.warning("Session %.200r has cost $%.2f so far.", session_id, clerk.ledger.cost)
        for news in clerk.news or ():
            if without_store:
                news = news._replace(verdict=degraded(news.verdict))
            self._send(session_id, clerk, news)

    def fault(self, message: str, *, trace: bool = False) -> None:
        """Log a fault that may recur at every step."""
        if time.monotonic() - self._logged.get(message, -math.inf) > _REMINDER:
            if len(self._logged) > 100:
                self._logged.clear()
            self._logged[message] = time.monotonic()
            log.warning("%s", message, exc_info=trace)

    def _send(self, session_id: str, clerk: Clerk, news: News) -> None:
        ledger = clerk.ledger
        metadata = {} if ledger.metadata == "{}" else json.loads(ledger.metadata)
        event = SessionEvent(news.type, session_id, ledger.client, metadata, *news[1:])
        for subscriber in tuple(self.subscribers):
            try:
                subscriber(event)
            except Exception as error:
                name = getattr(subscriber, "__qualname__", type(subscriber).__qualname__)
                self.fault(f"The subscriber {name} raised {type(error).__name__}.", trace=True)
