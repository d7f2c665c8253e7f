"""Adapters for agent frameworks, one module each, and helpers for loops written by hand."""

from loopfuse.integrations.history import enforce, refusal
from loopfuse.integrations.sessions import default_detector

__all__ = ["default_detector", "enforce", "refusal"]
