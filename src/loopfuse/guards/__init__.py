"""Act on verdicts: guard tools, limit rates, send alerts, record runs and export telemetry."""

from loopfuse.guards.rates import Allowance, RateLimiter
from loopfuse.guards.tools import guard
from loopfuse.guards.visits import Counts, tool_counts

__all__ = ["Allowance", "Counts", "RateLimiter", "guard", "tool_counts"]
