"""Turn what happens in sessions into alerts, one for each incident, in a background thread."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from loopfuse._detection.text import excerpt
from loopfuse._locks import ForkSafeLock
from loopfuse._session.events import SessionEvent
from loopfuse._session.spending import assumed_cost
from loopfuse._values.calls import arguments_of, outcome_of
from loopfuse._values.credentials import redacted
from loopfuse._values.reader import Reader, map_text
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError
from loopfuse.guards.background import EXIT_SECONDS, BackgroundQueue
from loopfuse.step import Spending, Step
from loopfuse.verdict import Action, Kind

AlertType = Literal["nudge", "stop", "cost", "summary"]
Severity = Literal["low", "medium", "high", "critical"]

_SEVERITIES: dict[Severity, float] = {"critical": 10, "high": 1, "medium": 0.1}


@dataclass(frozen=True, slots=True)
class Alert:
    """One incident, or the summary of a period. Only ``text`` ever holds transcript text."""

    type: AlertType
    severity: Severity
    """From the cost, assumed where unknown: over $0.10 is medium, $1 high and $10 critical."""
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
    spent: Spending = field(default_factory=Spending)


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
        self._summarizes = summary_every is not None
        self._include_text = include_text
        self._notes_key = object()
        self._period = _Period()
        self._guard = ForkSafeLock()
        self._queue = BackgroundQueue(self._call, self._summary, summary_every)
        self._unsubscribe = detector.subscribe(self._on_event)

    @property
    def dropped(self) -> int:
        """Alerts that found the queue full."""
        return self._queue.dropped

    def flush(self, timeout: float = EXIT_SECONDS) -> bool:
        """Wait until the queue is empty. False if the time ran out."""
        return self._queue.flush(timeout)

    def close(self, timeout: float = EXIT_SECONDS) -> bool:
        """Stop listening, and flush. This happens by itself when the interpreter exits."""
        self._unsubscribe()
        return self._queue.close(timeout)

    def _call(self, alert: Alert) -> None:
        if inspect.iscoroutine(result := self._callback(alert)):
            asyncio.run(result)

    def _on_event(self, event: SessionEvent) -> None:
        action = event.verdict.action
        with self._guard.lock:
            incident = self._is_incident(event)
            if self._summarizes:
                period = self._current_period()
                period.steps += event.type == "step"
                period.nudges += incident and action is Action.NUDGE
                period.stops += incident and action is Action.STOP
                period.spent += event.added
        if self._summarizes:
            self._queue.start()
        if incident and (action is Action.STOP or self._nudges):
            what: AlertType = "stop" if action is Action.STOP else "nudge"
            self._alert(what, event.verdict.reason, event.verdict.kind, event)
        if event.cost_alert:
            self._alert("cost", event.cost_alert, None, event)

    def _is_incident(self, event: SessionEvent) -> bool:
        """Whether the event is the first of its kind in the session's current turn."""
        reported = event.notes.setdefault(self._notes_key, set())
        if event.type in ("turn", "resume"):
            reported.clear()
        incident = (event.verdict.action, event.verdict.kind is Kind.BUDGET)
        if not event.new or incident in reported:
            return False
        reported.add(incident)
        return True

    def _alert(self, what: AlertType, reason: str, kind: Kind | None, event: SessionEvent) -> None:
        usage = event.usage
        alert = Alert(
            what,
            _severity(usage),
            redacted(reason),
            usage.tokens,
            usage.known_cost,
            usage.unpriced_tokens,
            event.session_id,
            event.client,
            map_text(Reader().plain(event.metadata), redacted),
            kind,
            event.verdict.step,
            event.verdict.enforced,
            _excerpt(event.step) if self._include_text and event.step else None,
        )
        self._queue.put(alert)

    def _summary(self) -> Alert | None:
        with self._guard.lock:
            period, self._period = self._current_period(), _Period()
        if period == _Period():
            return None
        return Alert(
            "summary",
            _severity(period.spent),
            f"Steps: {period.steps:,}. Nudged: {period.nudges:,}. Stopped: {period.stops:,}.",
            period.spent.tokens,
            period.spent.known_cost,
            period.spent.unpriced_tokens,
            enforced=not self._config.watch_only,
        )

    def _current_period(self) -> _Period:
        if self._period.pid != os.getpid():  # After a fork, the parent reports the earlier figures.
            self._period = _Period()
        return self._period


def _severity(spent: Spending) -> Severity:
    cost = assumed_cost(spent.known_cost, spent.unpriced_tokens)
    return next((name for name, over in _SEVERITIES.items() if cost > over), "low")


def _excerpt(step: Step) -> str:
    reader = Reader()
    parts: list[str | None] = [step.text]
    for call in step.calls[:3]:
        arguments = [f"{name}: {text}" for name, text in arguments_of(call, reader)]
        parts += [call.name, *arguments, outcome_of(call, reader)]
    return " | ".join(excerpt(part, 100) for part in parts if part)
