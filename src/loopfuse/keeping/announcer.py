"""Tell subscribers and the log what happened in a session."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from loopfuse.keeping.spending import Spending
from loopfuse.step import Step
from loopfuse.verdict import Action, Verdict

log = logging.getLogger("loopfuse")
# The host gets each verdict anyway, so unlike faults they are not printed unless it asks.
verdict_log = log.getChild("verdicts")
verdict_log.addHandler(logging.NullHandler())

#: A fault that goes on is logged again after this many seconds.
_REMINDER = 3600

EventType = Literal["step", "turn", "charge", "verdict", "resume", "close"]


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


def log_verdict(session_id: str, verdict: Verdict) -> None:
    verdict_log.log(
        logging.WARNING if verdict.action is Action.STOP else logging.INFO,
        "%s session %.200r at step %d (%s): %s",
        verdict.action if verdict.enforced else f"would {verdict.action}",
        session_id,
        verdict.step,
        verdict.kind,
        verdict.reason,
    )


class Announcer:
    def __init__(self) -> None:
        self.subscribers: list[Subscriber] = []
        self._logged: dict[str, float] = {}

    def send(self, event: SessionEvent, without_store: bool) -> None:
        """Called with no lock held, so a subscriber may use the session."""
        if without_store:
            event = replace(event, verdict=degraded(event.verdict))
        for subscriber in tuple(self.subscribers):
            try:
                subscriber(event)
            except Exception as error:
                name = getattr(subscriber, "__qualname__", type(subscriber).__qualname__)
                self.fault(f"The subscriber {name} raised {type(error).__name__}.", trace=True)

    def fault(self, message: str, *, trace: bool = False) -> None:
        """Log a fault that may recur at every step."""
        if time.monotonic() - self._logged.get(message, -math.inf) > _REMINDER:
            if len(self._logged) > 100:
                self._logged.clear()
            self._logged[message] = time.monotonic()
            log.warning("%s", message, exc_info=trace)
