"""Count the LangChain model requests that are no step: those of tools and of other middleware."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from loopfuse._session.scopes import ToolScope
from loopfuse._values import Fields, fields, first
from loopfuse.integrations.extras import needs
from loopfuse.step import Step
from loopfuse.transcripts import read_messages
from loopfuse.transcripts.usage import served_by
from loopfuse.verdict import LoopDetected

with needs("langchain"):
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.outputs import ChatGeneration, LLMResult
    from langchain_core.runnables import ensure_config
    from langchain_core.tracers.context import register_configure_hook

# LangChain gives this handler to every request. Only the innermost one gets it, so it counts once.
_HANDLER: ContextVar[BaseCallbackHandler | None] = ContextVar("loopfuse_handler", default=None)
register_configure_hook(_HANDLER, inheritable=False)


@contextmanager
def handled_by(handler: BaseCallbackHandler) -> Iterator[None]:
    token = _HANDLER.set(handler)
    try:
        yield
    finally:
        _HANDLER.reset(token)


def base_url_in(settings: Fields) -> object:
    """A chat model's address, from its attributes."""
    return first(settings, "openai_api_base", "anthropic_api_url", "base_url")


class _Requests(BaseCallbackHandler):
    """Reads each reply, with the address of its server, which decides its price."""

    def __init__(self) -> None:
        self._running: dict[UUID, tuple[object, str]] = {}

    def on_reply(self, reply: Step, node: str) -> None:
        raise NotImplementedError

    def on_chat_model_start(self, serialized: Any, *_: Any, run_id: UUID, **run: Any) -> None:
        self._running[run_id] = base_url_in(fields(fields(serialized).get("kwargs"))), _node_of(run)

    def on_llm_error(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._running.pop(run_id, None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id not in self._running:
            return
        url, node = self._running.pop(run_id)
        # Each of a request's candidates repeats its usage, so only the first is read.
        firsts = [candidates[0] for candidates in response.generations if candidates]
        for step in read_messages([c.message for c in firsts if isinstance(c, ChatGeneration)]):
            if isinstance(step, Step) and step.usage and step.usage.tokens:
                usage = served_by(step.usage, None, url)
                self.on_reply(step.model_copy(update={"usage": usage}), node)


class Collector(_Requests):
    """Keeps the replies that a model node gets."""

    run_inline = ignore_chain = True

    def __init__(self) -> None:
        super().__init__()
        self.replies: list[Step] = []

    def on_reply(self, reply: Step, node: str) -> None:
        self.replies.append(reply)


class ToolCharger(_Requests):
    """Charges a tool's requests to its session, and refuses them once a budget is spent."""

    raise_error = ignore_chain = True

    def __init__(self, scope: ToolScope) -> None:
        super().__init__()
        self._scope = scope

    def on_chat_model_start(self, *arguments: Any, **options: Any) -> None:
        if (session := self._scope.session) and self._scope.before_delegating:
            self._scope.before_delegating()
            if (stop := session.over_budget()) and stop.enforced:
                raise LoopDetected(stop)
        super().on_chat_model_start(*arguments, **options)

    def on_reply(self, reply: Step, node: str) -> None:
        if (session := self._scope.session) and reply.usage:
            self._scope.charged.append(reply.usage.tokens)
            session.charge(reply.usage, reply.model)


class OtherNodes(_Requests):
    """Keeps the replies that the other nodes of each running graph get, such as summaries.

    Middleware runs in nodes of its own, even before ours has a session, so this handler is given
    to all runs in the process. It keeps nothing once a graph has ended.
    """

    run_inline = True

    def __init__(self) -> None:
        super().__init__()
        self._by_graph: dict[UUID | None, list[Step]] = {}
        self._by_node: dict[str, list[Step]] = {}
        self._nodes: dict[UUID, str] = {}

    def register(self) -> None:
        always = ContextVar[BaseCallbackHandler | None]("loopfuse_nodes", default=self)
        register_configure_hook(always, inheritable=True)  # Nodes get only inherited handlers.

    def take(self) -> list[Step]:
        """The replies so far in the graph whose node is running, once."""
        replies = self._by_node.get(_node_of(ensure_config()), [])
        return [replies.pop(0) for _ in range(len(replies))]

    def on_chain_start(self, *_: Any, run_id: UUID, **run: Any) -> None:
        node = _node_of(run)
        if node and node not in self._by_node and (graph := run.get("parent_run_id")):
            self._by_node[node], self._nodes[run_id] = self._by_graph.setdefault(graph, []), node

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        self._by_graph.pop(run_id, None)
        self._by_node.pop(self._nodes.pop(run_id, ""), None)

    on_chain_error = on_chain_end

    def on_chat_model_start(self, *arguments: Any, **run: Any) -> None:
        if _node_of(run) in self._by_node and _HANDLER.get() is None:
            super().on_chat_model_start(*arguments, **run)

    def on_reply(self, reply: Step, node: str) -> None:
        self._by_node.get(node, []).append(reply)


def _node_of(run: Fields) -> str:
    """What tells one run of a graph's node from all others."""
    return str(fields(run.get("metadata")).get("langgraph_checkpoint_ns", ""))
