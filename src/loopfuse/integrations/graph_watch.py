"""Watch a LangGraph run, whose nodes share nothing with each other but the messages."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar

from loopfuse.errors import InputError
from loopfuse.integrations.extras import needs
from loopfuse.integrations.history import refusal
from loopfuse.integrations.sessions import Sessions
from loopfuse.integrations.watch import Watch
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts import Prompt, read_messages
from loopfuse.verdict import LoopDetected, Verdict

with needs("langchain"):
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langgraph.config import get_config
    from langgraph.constants import CONFIG_KEY_CHECKPOINTER
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command

R = TypeVar("R")

#: A graph that comes back to the model this often after a stop is ended by an exception.
_MOST_STOPS = 3


def messages_of(state: Any) -> Sequence[Any]:
    found = (
        state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    )
    if not isinstance(found, Sequence):
        raise InputError('loopfuse needs a graph state with a list under "messages"')
    return found


def verdict_of(state: Any) -> Verdict | None:
    """The stop that ended a run, from its result or state; ``None`` if it was not stopped."""
    last = next(reversed(messages_of(state)), None)
    stop = last.response_metadata.get("loopfuse") if isinstance(last, AIMessage) else None
    return Verdict.model_validate(stop) if stop else None


@dataclass(slots=True)
class Request:
    """One model request, as the watch left it."""

    watch: Watch
    ticket: Hashable | None
    stop: AIMessage | None = None
    """The reply to give instead of asking the model."""

    def nudged(self, messages: Sequence[Any]) -> list[Any]:
        return self.watch.with_nudges(messages, HumanMessage)


class GraphWatch:
    def __init__(self, sessions: Sessions[RunnableConfig]) -> None:
        self._sessions = sessions

    def before_model(self, state: Any) -> Request:
        messages, config = messages_of(state), get_config()
        at, ticket, earlier = self._find(messages, take=True)
        thread = _thread(config)
        watch = self._sessions.open(config, earlier, thread)
        events = read_messages(messages[at:])
        if events and isinstance(step := events[0], Step):
            # Another process made this reply, and was interrupted before its tools ran.
            if thread and watch is not earlier and step.calls and len(events) == 1:
                watch.reply(step)
            _answer(watch, step)
        latest = takewhile(lambda event: isinstance(event, Prompt), reversed(events))
        request = Request(watch, ticket)
        if verdict := watch.ask([prompt.text for prompt in latest][::-1]):
            metadata = {"loopfuse": verdict.model_dump(mode="json")}
            request.stop = AIMessage(verdict.message, response_metadata=metadata)
            self._sessions.end(_ticket(request.stop), watch)
            if watch.stops >= _MOST_STOPS:
                raise LoopDetected(verdict)
        return request

    def after_model(self, request: Request, output: Sequence[Any]) -> AIMessage | None:
        """Hold the reply in a model's output, and return it."""
        at = next(_replies(output), None)
        if at is None:
            self._sessions.end(request.ticket, request.watch)
            return None
        reply: AIMessage = output[at]
        ticket = _ticket(reply)
        step = read_messages(output[at:])[0]
        assert isinstance(step, Step)
        # Only on a thread can two processes report one step.
        request.watch.reply(step if request.watch.named else step.model_copy(update={"id": None}))
        self._sessions.leave(ticket, request.watch)
        return reply

    def model_failed(self, request: Request) -> None:
        self._sessions.end(request.ticket, request.watch)

    def end(self, messages: Sequence[Any]) -> None:
        at, ticket, watch = self._find(messages, take=True)
        if watch:
            if watch.waiting and isinstance(step := read_messages(messages[at:])[0], Step):
                _answer(watch, step)
            self._sessions.end(ticket, watch)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], R]
    ) -> R | ToolMessage:
        outcome: object = None
        try:
            outcome = result = self._refusal(request) or handler(request)
            return result
        except GraphInterrupt as pause:
            outcome = pause
            raise
        finally:
            if _leaves(outcome):
                self.end(messages_of(request.state))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[R]]
    ) -> R | ToolMessage:
        outcome: object = None
        try:
            refused = await asyncio.to_thread(self._refusal, request)
            outcome = result = refused or await handler(request)
            return result
        except GraphInterrupt as pause:
            outcome = pause
            raise
        finally:
            if _leaves(outcome):
                await asyncio.to_thread(self.end, messages_of(request.state))

    def _refusal(self, request: ToolCallRequest) -> ToolMessage | None:
        watch, made = self._find(messages_of(request.state), take=False)[2], request.tool_call
        call = ToolCall(name=made["name"], arguments=made["args"])
        text = watch and refusal(watch.session, call)
        if not text:
            return None
        return ToolMessage(text, tool_call_id=made["id"], name=call.name, status="error")

    def _find(
        self, messages: Sequence[Any], *, take: bool
    ) -> tuple[int, Hashable | None, Watch | None]:
        """The latest reply that has a watch, or else the latest reply."""
        for at in _replies(messages):
            if watch := self._sessions.find(ticket := _ticket(messages[at]), take=take):
                return at, ticket, watch
        return next(_replies(messages), 0), None, None


def _leaves(outcome: object) -> bool:
    """Whether a tool has ended its graph's run, by raising or by handing over to the parent."""
    return outcome is None or (isinstance(outcome, Command) and outcome.graph == Command.PARENT)


def _answer(watch: Watch, step: Step) -> None:
    for call in step.calls:
        if call.result is not None:
            watch.answer(call.id, call.result, call.error)


def _replies(messages: Sequence[Any]) -> Iterator[int]:
    return (n for n in reversed(range(len(messages))) if isinstance(messages[n], AIMessage))


def _ticket(reply: AIMessage) -> Hashable:
    reply.id = reply.id or uuid.uuid4().hex
    options = get_config()["configurable"]
    # A namespace is "node:task|node:task", from the outermost graph to the node that is running.
    graphs = options.get("checkpoint_ns", "").split("|")[:-1]
    return options.get("thread_id"), *(name.partition(":")[0] for name in graphs), reply.id


def _thread(config: RunnableConfig) -> str | None:
    """Subgraphs inherit the thread's id, and without a checkpointer it is only a label."""
    options = config["configurable"]
    if "|" in options.get("checkpoint_ns", "") or not options.get(CONFIG_KEY_CHECKPOINTER):
        return None
    return str(options["thread_id"])
