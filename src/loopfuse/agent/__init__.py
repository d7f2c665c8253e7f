"""A small guarded agent for any OpenAI-compatible endpoint. Each part also works alone."""

from loopfuse.agent.endpoint import Endpoint
from loopfuse.agent.escapes import Escape
from loopfuse.agent.memory import Memory
from loopfuse.agent.reflection import Ending, Refined, Round, arefine, refine
from loopfuse.agent.routing import Router, Tier
from loopfuse.agent.runner import Agent, Result, Status

__all__ = [
    "Agent",
    "Ending",
    "Endpoint",
    "Escape",
    "Memory",
    "Refined",
    "Result",
    "Round",
    "Router",
    "Status",
    "Tier",
    "arefine",
    "refine",
]
