"""OpenTelemetry metrics and span events. They hold ids, names and figures, no transcript text."""

from typing import TYPE_CHECKING

from loopfuse._session.events import SessionEvent
from loopfuse.detector import Detector

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider

# The default buckets are made for milliseconds.
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)


class Telemetry:
    """Report a detector's work to the global meter provider, or to the one given."""

    def __init__(
        self, detector: Detector, *, meter_provider: "MeterProvider | None" = None
    ) -> None:
        from opentelemetry import metrics, trace  # Slow to import.

        meter = metrics.get_meter("loopfuse", meter_provider=meter_provider)
        self._current_span = trace.get_current_span
        self._verdicts = meter.create_counter("loopfuse.verdicts", "{verdict}", "Verdicts given")
        self._duration = meter.create_histogram(
            "loopfuse.step.duration",
            "s",
            "Time taken to judge a step",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._tokens = meter.create_counter("loopfuse.tokens", "{token}", "Tokens that agents used")
        self._cost = meter.create_counter("loopfuse.cost", "{USD}", "Cost of tokens with a price")
        self._unsubscribe = detector.subscribe(self._on_event)

    def close(self) -> None:
        """Stop reporting."""
        self._unsubscribe()

    def _on_event(self, event: SessionEvent) -> None:
        for model, used in event.added.by_model.items():
            named: dict[str, str | bool] = {"model": model, "estimated": used.estimated}
            self._tokens.add(used.input_tokens, {**named, "type": "input"})
            self._tokens.add(used.output_tokens, {**named, "type": "output"})
            if used.cost is not None:
                self._cost.add(used.cost, named)
        if event.type not in ("step", "verdict"):
            return
        verdict = event.verdict
        # Ids are left out, since each value would become a time series of its own.
        labels: dict[str, str | bool] = {
            "action": verdict.action.value,
            "kind": verdict.kind.value if verdict.kind else "none",
            "enforced": verdict.enforced,
            "degraded": verdict.degraded,
        }
        self._verdicts.add(1, labels)
        if event.type == "step":
            self._duration.record(event.seconds)
        if event.new:
            details: dict[str, str | float] = {
                **labels,
                "session_id": event.session_id,
                "step": verdict.step,
                "score": verdict.score,
                "reason": verdict.reason,
                "tokens": event.usage.tokens,
            }
            if event.usage.cost is not None:
                details["cost"] = event.usage.cost
            attributes = {f"loopfuse.{name}": value for name, value in details.items()}
            self._current_span().add_event("loopfuse.verdict", attributes)
