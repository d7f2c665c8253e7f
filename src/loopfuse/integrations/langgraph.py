"""Wrappers for the model node and the tool node of a LangGraph graph."""

import asyncio
import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, InputError
from loopfuse.integrations.extras import needs
from loopfuse.integrations.graph_watch import GraphWatch, Request, messages_of, verdict_of
from loopfuse.integrations.sessions import ClientChoice, SessionChoice, Sessions

with needs("langchain"):
    from langchain_core.messages import BaseMessage
    from langchain_core.runnables import RunnableConfig
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

__all__ = ["Loopfuse", "verdict_of"]

F = TypeVar("F", bound=Callable[..., Any])


class Loopfuse:
    """For graphs whose state has ``messages``.

    ``session`` and ``client`` are values, or functions of the run's config.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        session: SessionChoice[RunnableConfig] = None,
        client: ClientChoice[RunnableConfig] = None,
    ) -> None:
        self._graph = GraphWatch(Sessions(detector, session, client))

    def node(self, function: F, *, fallback: F | None = None) -> F:
        """Watch the node function that asks the model.

        On a stop it is not called, and the node gives a last message without tool calls; see
        ``verdict_of``. ``fallback`` is called in its place from a nudge until the next human turn.
        """
        graph, other = self._graph, fallback or function
        if not (callable(function) and callable(other)) or _is_async(function) != _is_async(other):
            raise ConfigError("node takes a function, and a fallback that is sync or async like it")

        def call(request: Request, state: Any, *args: Any, **kwargs: Any) -> Any:
            chosen = other if request.watch.struggling else function
            return chosen(
                _with_messages(state, request.nudged(messages_of(state))), *args, **kwargs
            )

        def run(state: Any, *args: Any, **kwargs: Any) -> Any:
            request = graph.before_model(state)
            if request.stop:
                return {"messages": [request.stop]}
            try:
                messages = _messages_in(output := call(request, state, *args, **kwargs))
            except BaseException:
                graph.model_failed(request)
                raise
            if (reply := graph.after_model(request, messages)) and not reply.tool_calls:
                graph.end([reply])
            return output

        async def arun(state: Any, *args: Any, **kwargs: Any) -> Any:
            request = await asyncio.to_thread(graph.before_model, state)
            if request.stop:
                return {"messages": [request.stop]}
            try:
                messages = _messages_in(output := await call(request, state, *args, **kwargs))
            except BaseException:
                await asyncio.to_thread(graph.model_failed, request)
                raise
            if (reply := graph.after_model(request, messages)) and not reply.tool_calls:
                await asyncio.to_thread(graph.end, [reply])
            return output

        # LangGraph reads the signature, for the state's schema and what else to pass.
        return cast(F, functools.wraps(function)(arun if _is_async(function) else run))

    def tools(self, tools: Sequence[Any], **options: Any) -> ToolNode:
        """A ``ToolNode`` that does not run a pointless repeat. It takes the same options."""
        return ToolNode(
            tools,
            wrap_tool_call=self._graph.wrap_tool_call,
            awrap_tool_call=self._graph.awrap_tool_call,
            **options,
        )


def _is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _with_messages(state: Any, messages: list[Any]) -> Any:
    if len(messages) == len(messages_of(state)):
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
