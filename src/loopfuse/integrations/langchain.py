"""Middleware for LangChain's ``create_agent``."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from loopfuse.detector import Detector
from loopfuse.integrations.extras import needs
from loopfuse.integrations.graph_watch import GraphWatch, Request, verdict_of
from loopfuse.integrations.sessions import ClientChoice, SessionChoice, Sessions

with needs("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.chat_models import BaseChatModel, init_chat_model
    from langchain_core.runnables import RunnableConfig
    from langgraph.prebuilt.tool_node import ToolCallRequest

__all__ = ["Loopfuse", "verdict_of"]


class Loopfuse(AgentMiddleware[Any, Any, Any]):
    """``create_agent(model, tools, middleware=[Loopfuse()])``. Put it first in the list.

    A stop ends the run with a last message for the user; see ``verdict_of``. ``fallback`` answers
    from a nudge until the next human turn. ``session`` and ``client`` are values, or functions of
    the run's config.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        fallback: BaseChatModel | str | None = None,
        session: SessionChoice[RunnableConfig] = None,
        client: ClientChoice[RunnableConfig] = None,
    ) -> None:
        self._graph = GraphWatch(Sessions(detector, session, client))
        self._fallback = init_chat_model(fallback) if isinstance(fallback, str) else fallback

    # Not before_model, which would add a graph step to every turn of the loop.
    def wrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], ModelResponse[Any]],
    ) -> ModelResponse[Any]:
        ours = self._graph.before_model(request.state)
        if ours.stop:
            return ModelResponse([ours.stop])
        try:
            response = handler(self._steered(request, ours))
        except BaseException:
            self._graph.model_failed(ours)
            raise
        self._graph.after_model(ours, response.result)
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        ours = await asyncio.to_thread(self._graph.before_model, request.state)
        if ours.stop:
            return ModelResponse([ours.stop])
        try:
            response = await handler(self._steered(request, ours))
        except BaseException:
            await asyncio.to_thread(self._graph.model_failed, ours)
            raise
        self._graph.after_model(ours, response.result)
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Any:
        return self._graph.wrap_tool_call(request, handler)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        return await self._graph.awrap_tool_call(request, handler)

    def after_agent(self, state: Any, runtime: Any) -> None:
        self._graph.end(state["messages"])

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self._graph.end, state["messages"])

    def _steered(self, request: ModelRequest[Any], ours: Request) -> ModelRequest[Any]:
        model = self._fallback if self._fallback and ours.watch.struggling else request.model
        return request.override(messages=ours.nudged(request.messages), model=model)
