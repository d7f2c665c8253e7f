"""Wrappers for the model node and the tool node of a LangGraph graph."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from loopfuse.errors import ConfigError, InputError
from loopfuse.guards.tools import is_async
from loopfuse.integrations.extras import needs
from loopfuse.integrations.graphs import GraphAdapter, messages_of, verdict_of
from loopfuse.integrations.monitor import RunMonitor

with needs("langchain"):
    from langchain_core.messages import AIMessage, BaseMessage
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

__all__ = ["Loopfuse", "verdict_of"]

F = TypeVar("F", bound=Callable[..., Any])


class Loopfuse(GraphAdapter[Callable[..., Any]]):
    """For graphs whose state has ``messages``. A run's context is its config."""

    def node(self, function: F, *, fallback: F | None = None) -> F:
        """Monitor the node function that asks the model.

        On a stop it is not called, and the node gives a last message without tool calls; see
        ``verdict_of``. ``fallback`` is called in its place from a nudge until the next human turn.
        """
        other = fallback or self.fallback or function
        if not (callable(function) and callable(other)) or is_async(function) != is_async(other):
            raise ConfigError("node takes a function, and a fallback that is sync or async like it")

        def call(state: Any, args: Any, kwargs: Any, monitor: RunMonitor) -> Any:
            state = _with_messages(state, monitor.with_nudges(messages_of(state)))
            return (other if monitor.needs_fallback else function)(state, *args, **kwargs)

        def run(state: Any, *args: Any, **kwargs: Any) -> Any:
            return self._call_model(state, functools.partial(call, state, args, kwargs))

        async def arun(state: Any, *args: Any, **kwargs: Any) -> Any:
            return await self._acall_model(state, functools.partial(call, state, args, kwargs))

        # LangGraph reads the signature, for the state's schema and what else to pass.
        return cast(F, functools.wraps(function)(arun if is_async(function) else run))

    def tools(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A ``ToolNode`` that does not run a pointless repeat. It takes the same options."""
        return ToolNode(
            tools,
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **options,
        )

    def _stop_output(self, stop: AIMessage) -> Any:
        return {"messages": [stop]}

    def _read_output(self, output: Any) -> tuple[Sequence[Any], bool]:
        return _messages_in(output), True  # LangGraph does not tell a node that the run is over.


def _with_messages(state: Any, messages: list[Any]) -> Any:
    if messages == messages_of(state):
        return state
    if isinstance(state, Mapping):
        return {**state, "messages": messages}
    state = copy.copy(state)
    object.__setattr__(state, "messages", messages)  # It may be frozen.
    return state


def _messages_in(output: Any) -> list[BaseMessage]:
    update = output.update if isinstance(output, Command) else output
    if not update or (isinstance(update, Mapping) and "messages" not in update):
        return []
    found = update["messages"] if isinstance(update, Mapping) else messages_of(update)
    messages: list[Any] = found if isinstance(found, list) else [found]
    if messages and not isinstance(messages[-1], BaseMessage):
        given = type(messages[-1]).__name__
        raise InputError(f"a watched node must give its reply as an AIMessage, not a {given}")
    return messages
