"""Adapters for agent frameworks, the base to build another on, and helpers for your own loop."""

from loopfuse.integrations.adapter import Adapter, default_detector
from loopfuse.integrations.history import enforce, refusal
from loopfuse.integrations.monitor import RunMonitor

__all__ = ["Adapter", "RunMonitor", "default_detector", "enforce", "refusal"]
