"""Turn what happens in sessions into alerts, one for each incident, off the agent's path."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from loopfuse._detection.fingerprint import arguments_of
from loopfuse._detection.text import excerpt
from loopfuse._locks import ForkSafeLock
from loopfuse._session.events import SessionEvent
from loopfuse._values import as_text
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError
from loopfuse.guards.notes import Notes
from loopfuse.guards.outbox import EXIT_SECONDS, Outbox
from loopfuse.step import Step
from loopfuse.verdict import Action, Kind

AlertType = Literal["nudge", "stop", "cost", "summary"]
Severity = Literal["low", "medium", "high", "critical"]

_SEVERITIES: dict[Severity, float] = {"critical": 10, "high": 1, "medium": 0.1}
#: So that a total that lands on a round sum is not seen to pass it twice, or never.
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Alert:
    """One incident, or the summary of a period. Only ``text`` ever holds transcript text."""

    type: AlertType
    severity: Severity
    """From the money known to be spent: over $0.10 is medium, $1 high and $10 critical."""
    reason: str
    tokens: int
    known_cost: float
    """US dollars for the tokens that have a price."""
    unpriced_tokens: int
    session_id: str | None = None
    client: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    kind: Kind | None = None
    step: int | None = None
    enforced: bool = True
    """False in watch-only mode."""
    text: str | None = None
    """An excerpt of the step, with ``include_text``."""


@dataclass(slots=True)
class _Period:
    pid: int = field(default_factory=os.getpid)
    steps: int = 0
    nudges: int = 0
    stops: int = 0
    tokens: int = 0
    known_cost: float = 0.0
    unpriced_tokens: int = 0


class Alerts:
    """Call ``callback(alert)`` in a background thread, for stops and for costly sessions.

    ``nudges`` alerts on nudges too. ``summary_every`` is the seconds between cost summaries.
    """

    def __init__(
        self,
        detector: Detector,
        callback: Callable[[Alert], object],
        *,
        nudges: bool = False,
        summary_every: float | None = None,
        include_text: bool = False,
    ) -> None:
        if summary_every is not None and not 0 < summary_every <= threading.TIMEOUT_MAX:
            raise ConfigError(f"summary_every must be seconds above 0, not {summary_every!r}")
        self._callback = callback
        self._config = detector.config
        self._nudges = nudges
        self._summing = summary_every is not None
        self._include_text = include_text
        self._told = Notes(set[tuple[Action, bool]], detector.config.max_sessions)
        """The incidents of each session's current turn."""
        self._period = _Period()
        self._guard = ForkSafeLock()
        self._outbox = Outbox(self._call, self._summary, summary_every)
        self._unsubscribe = detector.subscribe(self._hear)

    @property
    def dropped(self) -> int:
        """Alerts that found the queue full."""
        return self._outbox.dropped

    def flush(self, timeout: float = EXIT_SECONDS) -> bool:
        """Wait until the queue is empty. False if the time ran out."""
        return self._outbox.flush(timeout)

    def close(self, timeout: float = EXIT_SECONDS) -> bool:
        """Stop listening, and flush. This happens by itself when the interpreter exits."""
        self._unsubscribe()
        return self._outbox.close(timeout)

    def _call(self, alert: Alert) -> None:
        if inspect.iscoroutine(result := self._callback(alert)):
            asyncio.run(result)

    def _hear(self, event: SessionEvent) -> None:
        action = event.verdict.action
        with self._guard.lock:
            incident = self._is_incident(event)
            if self._summing:
                period = self._own_period()
                period.steps += event.type == "step"
                period.nudges += incident and action is Action.NUDGE
                period.stops += incident and action is Action.STOP
                period.tokens += event.added.tokens
                period.known_cost += event.added.known_cost
                period.unpriced_tokens += event.added.unpriced_tokens
        if self._summing:
            self._outbox.start()
        if incident and (action is Action.STOP or self._nudges):
            what: AlertType = "stop" if action is Action.STOP else "nudge"
            self._alert(what, event.verdict.reason, event.verdict.kind, event)
        line, cost = self._config.budget.cost_alert, event.usage.known_cost
        if line and cost - event.added.known_cost <= line + _ROUNDING < cost:
            self._alert("cost", f"The session has cost more than ${line:,.2f}.", None, event)

    def _is_incident(self, event: SessionEvent) -> bool:
        told = self._told.of(event)
        if event.type in ("turn", "resume"):
            told.clear()
        incident = (event.verdict.action, event.verdict.kind is Kind.BUDGET)
        if not event.new or incident in told:
            return False
        told.add(incident)
        return True

    def _alert(self, what: AlertType, reason: str, kind: Kind | None, event: SessionEvent) -> None:
        usage = event.usage
        alert = Alert(
            what,
            _severity(usage.known_cost),
            reason,
            usage.tokens,
            usage.known_cost,
            usage.unpriced_tokens,
            event.session_id,
            event.client,
            event.metadata,
            kind,
            event.verdict.step,
            event.verdict.enforced,
            _excerpt(event.step) if self._include_text and event.step else None,
        )
        self._outbox.put(alert)

    def _summary(self) -> Alert | None:
        with self._guard.lock:
            period, self._period = self._own_period(), _Period()
        if period == _Period():
            return None
        return Alert(
            "summary",
            _severity(period.known_cost),
            f"Steps: {period.steps:,}. Nudged: {period.nudges:,}. Stopped: {period.stops:,}.",
            period.tokens,
            period.known_cost,
            period.unpriced_tokens,
            enforced=not self._config.watch_only,
        )

    def _own_period(self) -> _Period:
        if self._period.pid != os.getpid():  # The figures at a fork are the parent's to report.
            self._period = _Period()
        return self._period


def _severity(cost: float) -> Severity:
    return next((name for name, over in _SEVERITIES.items() if cost > over), "low")


def _excerpt(step: Step) -> str:
    parts = [step.text]
    for call in step.calls[:3]:
        outcome = [as_text(part) for part in (call.result, call.error or None) if part is not None]
        parts += [call.name, *(f"{name}: {text}" for name, text in arguments_of(call)), *outcome]
    return " | ".join(excerpt(part, 100) for part in parts if part)
