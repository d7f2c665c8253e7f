"""Act on verdicts: guard tools, limit rates, send alerts, record runs and export telemetry."""

from loopfuse.guards.alerts import Alert, Alerts
from loopfuse.guards.calls import Counts, tool_counts
from loopfuse.guards.rates import Allowance, RateLimiter
from loopfuse.guards.recorder import Recorder
from loopfuse.guards.telemetry import Telemetry
from loopfuse.guards.tools import guard
from loopfuse.guards.webhook import Webhook

__all__ = [
    "Alert",
    "Alerts",
    "Allowance",
    "Counts",
    "RateLimiter",
    "Recorder",
    "Telemetry",
    "Webhook",
    "guard",
    "tool_counts",
]
