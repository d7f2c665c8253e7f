"""A capability for Pydantic AI agents."""

import asyncio
import copy
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from loopfuse._values import parsed
from loopfuse.guards.tools import add_nudge
from loopfuse.integrations.adapter import Adapter
from loopfuse.integrations.extras import needs
from loopfuse.integrations.monitor import RunMonitor
from loopfuse.integrations.shared_usage import SharedUsage
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts.blocks import binary
from loopfuse.transcripts.media import kind_of_type
from loopfuse.transcripts.usage import read_usage, served_by
from loopfuse.verdict import LoopDetected, Verdict

with needs("pydantic-ai"):
    from pydantic_ai import AgentRunResult, RunContext
    from pydantic_ai import messages as parts
    from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
    from pydantic_ai.exceptions import AgentRunError, SkipToolExecution, ToolFailed
    from pydantic_ai.models import Model, ModelRequestContext, infer_model

__all__ = ["Loopfuse", "RunStopped"]

_FAILED = ("failed", "retried")


class RunStopped(LoopDetected, AgentRunError):
    """Ends a run as a usage limit does. ``conversation.messages`` is the work so far."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.message = verdict.reason


class Loopfuse(Adapter[RunContext[Any], Model], AbstractCapability[Any]):
    """``Agent(model, capabilities=[Loopfuse()])``. A stop raises ``RunStopped``."""

    _monitor: RunMonitor
    _usage: SharedUsage
    _response: parts.ModelResponse | None = None
    """The last reply. The shared usage names no model, so it is priced as this one."""
    _has_reply = False

    def load_model(self, name: str) -> Model:
        return infer_model(name)

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent spec cannot hold a detector."""

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy.copy(self)

    async def wrap_run(
        self, ctx: RunContext[Any], *, handler: WrapRunHandler
    ) -> AgentRunResult[Any]:
        self._monitor = await asyncio.to_thread(
            self.start,
            ctx,
            conversation_id=None if _is_generated(ctx.conversation_id) else ctx.conversation_id,
            resume_key=ctx.messages[-1].run_id if ctx.messages else None,
        )
        self._usage = SharedUsage.join(ctx.usage)
        try:
            result = await handler()
            self._read_since_reply(ctx, result.all_messages())
            return result
        finally:
            await asyncio.to_thread(self._end, ctx.run_id)

    def _end(self, resume_key: str | None) -> None:
        try:
            self._charge_sub_agents()
        finally:
            self._usage.leave()
            self._monitor.end(resume_key)

    def _charge_sub_agents(self) -> None:
        """Count the agents without an adapter that were given ``usage=ctx.usage``."""
        if rest := self._usage.take_rest():
            last = self._response or parts.ModelResponse([])
            usage = served_by(rest, last.provider_name, last.provider_url)
            self._monitor.session.charge(usage, last.model_name)

    def _before_model(self, prompts: list[str]) -> Verdict | None:
        self._has_reply = False
        self._charge_sub_agents()
        return self._monitor.before_model(prompts)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        monitor = self._monitor
        prompts = self._read_since_reply(ctx, ctx.messages)
        if verdict := await asyncio.to_thread(self._before_model, prompts):
            raise RunStopped(verdict)
        messages = monitor.with_nudges(request_context.messages, _nudged_end)
        request_context = replace(request_context, messages=messages)
        if self.fallback and monitor.needs_fallback:
            return replace(request_context, model=self.fallback)
        return request_context

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: parts.ModelResponse,
    ) -> parts.ModelResponse:
        if self._has_reply:  # Another capability rejected an earlier attempt, which is paid for.
            await asyncio.to_thread(self._monitor.charge_reply)
        self._has_reply, self._response = True, response
        self._usage.add_own(response.usage)
        usage = served_by(read_usage(response), response.provider_name, response.provider_url)
        self._monitor.after_reply(
            Step(
                text="\n".join(filter(None, (response.thinking, response.text))),
                calls=[_call(part) for part in response.tool_calls],
                usage=usage,
                model=response.model_name,
            )
        )
        return response

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: parts.ToolCallPart, tool_def: Any, args: dict[str, Any]
    ) -> dict[str, Any]:
        if text := await self._monitor.abefore_tool(_call(call)):
            raise SkipToolExecution(text)
        return args

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: parts.ToolCallPart,
        tool_def: Any,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        try:
            with self._monitor.running_tool():
                return await handler(args)
        except LoopDetected as stop:  # A sub-agent's stop is the failure of a tool.
            raise ToolFailed(stop.verdict.message) from stop

    def _read_since_reply(
        self, ctx: RunContext[Any], messages: Sequence[parts.ModelMessage]
    ) -> list[str]:
        """Report the results that follow the last reply, and return the prompts that follow it."""
        start = len(messages)
        while start and not isinstance(messages[start - 1], parts.ModelResponse):
            start -= 1
        prompts = []
        for message in messages[start:]:
            # A tool's extra content comes as a prompt part beside its result, and is no user's.
            has_results = any(isinstance(part, parts.ToolReturnPart) for part in message.parts)
            for part in message.parts:
                if isinstance(part, parts.ToolReturnPart):
                    texts = [part.model_response_str(wrap_if_error=False), *map(_text, part.files)]
                    failed = part.outcome in _FAILED or None
                    self._monitor.after_tool(part.tool_call_id, "\n".join(texts), failed)
                elif isinstance(part, parts.UserPromptPart) and (
                    not has_results or part.content == ctx.prompt
                ):
                    content = [part.content] if isinstance(part.content, str) else part.content
                    prompts.append("\n".join(map(_text, content)))
        return prompts


def _nudged_end(messages: Sequence[parts.ModelMessage], nudge: str) -> list[parts.ModelMessage]:
    """The last request, with the nudge in its last tool result or else as a prompt."""
    last = messages[-1]
    if not isinstance(last, parts.ModelRequest):
        return [last, parts.ModelRequest([parts.UserPromptPart(nudge)])]
    given: list[Any] = list(last.parts)
    for n, part in reversed(list(enumerate(given))):
        # The results of the framework's own tools have a fixed structure.
        if part.part_kind == "tool-return" and part.tool_kind is None:
            text = add_nudge(part.model_response_str(wrap_if_error=False), nudge)
            content = add_nudge(part.content, nudge) if type(part.content) is dict else text
            given[n] = replace(part, content=[content, *part.files] if part.files else content)
            return [replace(last, parts=given)]
    return [replace(last, parts=[*given, parts.UserPromptPart(nudge)])]


def _call(part: parts.ToolCallPart) -> ToolCall:
    return ToolCall(name=part.tool_name, arguments=parsed(part.args) or {}, id=part.tool_call_id)


def _text(content: object) -> str:
    if isinstance(content, parts.BinaryContent):
        return binary(kind_of_type(content.media_type), content.data)
    return content.content if isinstance(content, parts.TextContent) else str(content)


def _is_generated(conversation_id: str | None) -> bool:
    """Whether Pydantic AI made the id up, as it does with a UUID7 if the caller gave none."""
    try:
        return uuid.UUID(conversation_id or "").version == 7
    except ValueError:
        return False
