"""Tell subscribers and the log what happened in a session."""

import logging
import math
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from loopfuse.errors import ConfigError
from loopfuse.step import Spending, Step
from loopfuse.verdict import Action, Verdict

log = logging.getLogger("loopfuse")
# The host is handed each verdict anyway, so these are not printed unless it sets up logging.
verdict_log = log.getChild("verdicts")
verdict_log.addHandler(logging.NullHandler())

#: A fault that goes on is logged again after this many seconds.
_REMINDER = 3600

EventType = Literal["step", "turn", "message", "charge", "verdict", "resume", "suspend", "close"]


@dataclass(frozen=True, slots=True)
class SessionEvent:
    """One thing that happened in a session.

    Only ``step``, ``text`` and the verdict's ``message`` hold transcript text.
    """

    type: EventType
    """``step``: one was counted. ``turn``: one began. ``message``: a user message came that began
    none. ``charge``: tokens were counted without a step.
    ``verdict``: one was reached between steps, in a stream or by such tokens. ``resume``,
    ``suspend`` and ``close``: those calls."""
    session_id: str
    client: str | None
    metadata: Mapping[str, Any]
    verdict: Verdict
    """While a stop holds, that same stop."""
    new: bool
    """The verdict is a nudge or a stop that no event has carried before, on any worker."""
    step: Step | None
    text: str | None
    """The user message or the goal."""
    cleared: bool
    """The host cleared the window of steps, with ``new_turn``, a new goal or ``resume``."""
    time: float | None
    """Its timestamp or the clock's reading, where either was used."""
    usage: Spending
    """The session's totals so far."""
    added: Spending
    """What this event adds to them. A sub-agent's tokens are added in its own events only."""
    cost_alert: str
    """A reason, if the session has just passed ``budget.cost_alert``."""
    seconds: float
    """The time that loopfuse took over it, not counting the store."""
    notes: dict[Hashable, Any] = field(compare=False, repr=False)
    """``Session.notes``, where a subscriber keeps its own data on the session."""


Subscriber = Callable[[SessionEvent], object]


@dataclass(slots=True)
class Outcome:
    """What one call on a session has to publish, once its changes are saved."""

    events: list[SessionEvent] = field(default_factory=list)
    alarms: list[Verdict] = field(default_factory=list)
    """New nudges and stops."""
    faults: list[str] = field(default_factory=list)
    charges: list[tuple[str, Spending]] = field(default_factory=list)
    """What was spent, and on which model."""
    cost_alert: str = ""
    error: ConfigError | None = None

    def needs_price(self, model: str, *, enforced: bool) -> None:
        cause = f"the price of {model!r} is unknown" if model else "no model was named"
        cure = "Set" if model else "Pass the model's name with its usage, or set"
        message = (
            f"A cost budget is set, but {cause}. {cure} input and output, in dollars for a million "
            f'tokens, under [prices."{model or "*"}"].'
        )
        if enforced:
            self.error = ConfigError(message)
        else:
            self.faults.append(message)


def degraded(verdict: Verdict) -> Verdict:
    return verdict.model_copy(update={"degraded": True})


class Events:
    def __init__(self) -> None:
        self.subscribers: list[Subscriber] = []
        self._logged: dict[str, float] = {}

    def publish(self, session_id: str, outcome: Outcome, *, offline: bool) -> None:
        """Called with no lock held, so a subscriber may use the session."""
        for verdict in outcome.alarms:
            verdict_log.log(
                logging.WARNING if verdict.action is Action.STOP else logging.INFO,
                "%s session %.200r at step %d (%s): %s",
                verdict.action if verdict.enforced else f"would {verdict.action}",
                session_id,
                verdict.step,
                verdict.kind,
                verdict.reason,
            )
        if outcome.cost_alert:
            log.warning("Session %.200r: %s", session_id, outcome.cost_alert)
        for fault in outcome.faults:
            self._log_fault(fault)
        for event in outcome.events:
            self._send(replace(event, verdict=degraded(event.verdict)) if offline else event)
        if outcome.error:
            raise outcome.error

    def _send(self, event: SessionEvent) -> None:
        for subscriber in tuple(self.subscribers):
            try:
                subscriber(event)
            except Exception as error:
                name = getattr(subscriber, "__qualname__", type(subscriber).__qualname__)
                self._log_fault(f"The subscriber {name} raised {type(error).__name__}.", trace=True)

    def _log_fault(self, message: str, *, trace: bool = False) -> None:
        """Log a fault that may recur at every step, once an hour at most."""
        if time.monotonic() - self._logged.get(message, -math.inf) > _REMINDER:
            if len(self._logged) > 100:
                self._logged.clear()
            self._logged[message] = time.monotonic()
            log.warning("%s", message, exc_info=trace)
