"""What the LangChain and LangGraph adapters share.

A graph's nodes have only the messages in common, so a run is saved under a key made from its latest
reply, and each hook finds it from there.
"""

import asyncio
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, TypeVar

from loopfuse.errors import InputError
from loopfuse.integrations.adapter import Adapter
from loopfuse.integrations.callbacks import Collector, ToolCharger, handled_by
from loopfuse.integrations.extras import needs
from loopfuse.integrations.monitor import RunMonitor
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts import Prompt, read_messages
from loopfuse.verdict import LoopDetected, Verdict

with needs("langchain"):
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig
    from langgraph.config import get_config
    from langgraph.constants import CONFIG_KEY_CHECKPOINTER
    from langgraph.errors import GraphInterrupt
    from langgraph.prebuilt.tool_node import ToolCallRequest
    from langgraph.types import Command

M = TypeVar("M")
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


class GraphAdapter(Adapter[RunnableConfig, M], ABC):
    shares_conversations = True  # The parallel branches of a graph are on one thread.

    @abstractmethod
    def _stop_output(self, stop: AIMessage) -> Any:
        """What a model call returns when the run is stopped."""

    @abstractmethod
    def _read_output(self, output: Any) -> tuple[Sequence[Any], bool]:
        """The messages in a model call's output, and whether a reply without calls ends the run."""

    def _take_other_replies(self) -> list[Step]:
        """The replies that other nodes of the graph have got, which count as spending only."""
        return []

    def _call_model(self, state: Any, call: Callable[[RunMonitor], Any]) -> Any:
        monitor, key, stop = self._before_request(messages_of(state))
        if stop:
            return self._stop_output(stop)
        over, got = True, Collector()
        try:
            with handled_by(got):
                output = call(monitor)
            key, over = self._after_response(monitor, key, output, got.replies)
            return output
        finally:
            _settle(monitor, got.replies, key, over)

    async def _acall_model(self, state: Any, call: Callable[[RunMonitor], Awaitable[Any]]) -> Any:
        monitor, key, stop = await asyncio.to_thread(self._before_request, messages_of(state))
        if stop:
            return self._stop_output(stop)
        over, got = True, Collector()
        try:
            with handled_by(got):
                output = await call(monitor)
            key, over = self._after_response(monitor, key, output, got.replies)
            return output
        finally:
            if over or got.replies:
                await asyncio.to_thread(_settle, monitor, got.replies, key, over)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], R]
    ) -> R | ToolMessage:
        outcome: object = None
        try:
            monitor, refused = self._before_tool(request)
            with _running_tool(monitor):
                outcome = result = refused or handler(request)
            return result
        except LoopDetected as stop:
            outcome = failed = _failure(request, stop.verdict.message)
            return failed
        except GraphInterrupt as pause:
            outcome = pause
            raise
        finally:
            if _ends_run(outcome):
                self._end_run(request.state)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[R]]
    ) -> R | ToolMessage:
        outcome: object = None
        try:
            monitor, refused = await asyncio.to_thread(self._before_tool, request)
            with _running_tool(monitor):
                outcome = result = refused or await handler(request)
            return result
        except LoopDetected as stop:
            outcome = failed = _failure(request, stop.verdict.message)
            return failed
        except GraphInterrupt as pause:
            outcome = pause
            raise
        finally:
            if _ends_run(outcome):
                await asyncio.to_thread(self._end_run, request.state)

    def _before_request(
        self, messages: Sequence[Any]
    ) -> tuple[RunMonitor, Hashable, AIMessage | None]:
        """The run's monitor and resume key, and on a stop the reply to give for the model."""
        at, key, earlier = self._find_latest(messages)
        thread = _thread(config := get_config())
        monitor = self.start(config, conversation_id=thread, resume_key=key)
        events = read_messages(messages[at:])
        if events and isinstance(step := events[0], Step):
            resumed = earlier and earlier.session is monitor.session
            if thread and not resumed and step.calls and len(events) == 1:
                # Another process got this reply, and was interrupted before its tools ran.
                monitor.after_reply(step)
            _report_results(monitor, step)
        _charge(monitor, self._take_other_replies())
        latest = takewhile(lambda event: isinstance(event, Prompt), reversed(events))
        verdict = monitor.before_model([prompt.text for prompt in latest][::-1])
        if verdict is None:
            return monitor, key, None
        metadata = {"loopfuse": verdict.model_dump(mode="json")}
        stop = AIMessage(verdict.message, response_metadata=metadata)
        monitor.end(_resume_key(stop))
        if monitor.stops >= _MOST_STOPS:
            raise LoopDetected(verdict)
        return monitor, key, stop

    def _after_response(
        self, monitor: RunMonitor, key: Hashable, output: Any, got: list[Step]
    ) -> tuple[Hashable, bool]:
        """Report the reply in an output, and take it out of the replies that the node has ``got``.

        Returns the run's resume key, and whether it is over.
        """
        messages, may_end = self._read_output(output)
        if (at := next(_replies(messages), None)) is None:
            return key, True
        key, step = _resume_key(messages[at]), read_messages(messages[at:])[0]
        assert isinstance(step, Step)
        tokens = step.usage.tokens if step.usage else 0
        if same := [n for n, r in enumerate(got) if r.usage and tokens in (0, r.usage.tokens)]:
            made = got.pop(same[-1])
            if not tokens:  # The node has made its own message of the model's reply.
                step = step.model_copy(update={"usage": made.usage, "model": made.model})
        # A step's id keeps two processes from counting it twice, which takes a named session.
        monitor.after_reply(step if monitor.named else step.model_copy(update={"id": None}))
        if not (over := may_end and not messages[at].tool_calls):
            monitor.save(key)
        return key, over

    def _end_run(self, state: Any) -> None:
        at, key, monitor = self._find_latest(messages := messages_of(state))
        if monitor:
            _charge(monitor, self._take_other_replies())
            if monitor.awaits_results and isinstance(step := read_messages(messages[at:])[0], Step):
                _report_results(monitor, step)
            monitor.end(key)

    def _before_tool(
        self, request: ToolCallRequest
    ) -> tuple[RunMonitor | None, ToolMessage | None]:
        """The run's monitor, and the result to give if the tool is not to run."""
        monitor, call = self._find_latest(messages_of(request.state))[2], request.tool_call
        if monitor is None and (thread := _thread(config := get_config())):
            # Another process got the reply, and was interrupted before its tools ran.
            return self.start(config, conversation_id=thread), None
        text = monitor and monitor.before_tool(ToolCall(name=call["name"], arguments=call["args"]))
        return monitor, _failure(request, text) if text else None

    def _find_latest(self, messages: Sequence[Any]) -> tuple[int, Hashable, RunMonitor | None]:
        """The position, key and monitor of the latest monitored reply, or else of the latest."""
        for at in _replies(messages):
            if monitor := self.find(key := _resume_key(messages[at])):
                return at, key, monitor
        return next(_replies(messages), 0), None, None


@contextmanager
def _running_tool(monitor: RunMonitor | None) -> Iterator[None]:
    if monitor is None:
        yield
    else:
        with monitor.running_tool() as scope, handled_by(ToolCharger(scope)):
            yield


def _failure(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")


def _charge(monitor: RunMonitor, replies: list[Step]) -> None:
    for reply in replies:
        monitor.session.charge(reply.usage, reply.model)


def _settle(monitor: RunMonitor, other_replies: list[Step], key: Hashable, over: bool) -> None:
    try:
        _charge(monitor, other_replies)
    finally:
        if over:
            monitor.end(key)


def _ends_run(outcome: object) -> bool:
    """Whether a tool has ended its graph's run, by raising or by handing over to the parent."""
    return outcome is None or (isinstance(outcome, Command) and outcome.graph == Command.PARENT)


def _report_results(monitor: RunMonitor, step: Step) -> None:
    for call in step.calls:
        if call.result is not None:
            monitor.after_tool(call.id, call.result, call.error)


def _replies(messages: Sequence[Any]) -> Iterator[int]:
    """The positions of the model's replies, latest first."""
    return (n for n in reversed(range(len(messages))) if isinstance(messages[n], AIMessage))


def _resume_key(reply: AIMessage) -> Hashable:
    reply.id = reply.id or uuid.uuid4().hex
    options = get_config()["configurable"]
    # A namespace is "node:task|node:task", from the outermost graph to the node that is running.
    graphs = options.get("checkpoint_ns", "").split("|")[:-1]
    return options.get("thread_id"), *(name.partition(":")[0] for name in graphs), reply.id


def _thread(config: RunnableConfig) -> str | None:
    """The thread's id, unless a subgraph has inherited it or there is no checkpointer."""
    options = config["configurable"]
    if "|" in options.get("checkpoint_ns", "") or not options.get(CONFIG_KEY_CHECKPOINTER):
        return None
    return str(options["thread_id"])
