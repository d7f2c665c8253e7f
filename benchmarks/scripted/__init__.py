"""One agent, built in each real framework on a model that follows a script.

Each framework's module has an ``Agent(script, search, **options)``. The options go to its adapter;
with none, the agent is not watched. The adapter benchmark and the adapters' tests both use them.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from loopfuse import Verdict
from loopfuse.verdict import MARK

MODULES = {
    "langchain": "in_langchain",
    "langgraph": "in_langgraph",
    "openai-agents": "in_openai_agents",
    "pydantic-ai": "in_pydantic_ai",
}
MODEL, TOKENS_IN, TOKENS_OUT = "gpt-4o-mini", 100, 10


def agent_class(framework: str) -> Any:
    return import_module(f"{__name__}.{MODULES[framework]}").Agent


def result_lines(call_id: str, text: str) -> list[tuple[str, str]]:
    """A result in the outline of a request, and the nudge that ends it if there is one."""
    _, mark, nudge = text.rpartition(f"\n\n{MARK}")
    return [("result", call_id), *[("nudge", MARK + nudge)] * bool(mark)]


@dataclass
class Request:
    """What the model was sent, as (role, call id or text): user, reply, call, result or nudge."""

    number: int
    read: Callable[[], list[tuple[str, str]]]

    @property
    def nudged(self) -> bool:
        return any(
            role in ("user", "nudge") and text.startswith(MARK) for role, text in self.read()
        )


@dataclass
class Script:
    """``decide`` gives the queries to search for, or the final answer."""

    decide: Callable[[Request], list[str] | str]
    requests: list[Request] = field(default_factory=list)

    def reply(self, read: Callable[[], list[tuple[str, str]]]) -> dict[str, str] | str:
        """The final answer, or queries by call id."""
        self.requests.append(request := Request(len(self.requests) + 1, read))
        made = self.decide(request)
        return made if isinstance(made, str) else {uuid.uuid4().hex: query for query in made}


@dataclass
class Outcome:
    text: str
    verdict: Verdict | None
    history: list[Any]
