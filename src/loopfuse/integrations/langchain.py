"""Middleware for LangChain's ``create_agent``."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from loopfuse._values import fields
from loopfuse.integrations.callbacks import OtherNodes, base_url_in
from loopfuse.integrations.extras import needs
from loopfuse.integrations.graphs import GraphAdapter, verdict_of
from loopfuse.integrations.monitor import RunMonitor
from loopfuse.step import Step

with needs("langchain"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain.chat_models import BaseChatModel, init_chat_model
    from langchain_core.messages import AIMessage

__all__ = ["Loopfuse", "verdict_of"]

_OTHER_NODES = OtherNodes()
_OTHER_NODES.register()


class Loopfuse(GraphAdapter[BaseChatModel], AgentMiddleware[Any, Any, Any]):
    """``create_agent(model, tools, middleware=[Loopfuse()])``. Put it first in the list.

    A stop ends the run with a last message; see ``verdict_of``. A run's context is its config.
    """

    def load_model(self, name: str) -> BaseChatModel:
        return init_chat_model(name)

    # The before_model hook is not used, as it would add a graph step to every turn of the loop.
    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        return self._call_model(request.state, lambda run: handler(self._adjusted(request, run)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        state = request.state
        return await self._acall_model(state, lambda run: handler(self._adjusted(request, run)))

    def after_agent(self, state: Any, runtime: Any) -> None:
        self._end_run(state)

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self._end_run, state)

    def _adjusted(self, request: ModelRequest[Any], monitor: RunMonitor) -> ModelRequest[Any]:
        model = self.fallback if self.fallback and monitor.needs_fallback else request.model
        monitor.base_url = base_url_in(fields(model))
        messages = monitor.with_nudges(request.messages)
        return request.override(messages=messages, model=model)

    def _take_other_replies(self) -> list[Step]:
        return _OTHER_NODES.take()

    def _stop_output(self, stop: AIMessage) -> ModelResponse[Any]:
        return ModelResponse([stop])

    def _read_output(self, output: ModelResponse[Any]) -> tuple[Sequence[Any], bool]:
        return output.result, False  # ``after_agent`` reports the end.
