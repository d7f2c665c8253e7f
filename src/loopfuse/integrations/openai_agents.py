"""A runner for the OpenAI Agents SDK."""

import asyncio
import copy
import inspect
from collections.abc import Hashable, Sequence
from typing import Any

from loopfuse._values import fields, first
from loopfuse.detector import Detector
from loopfuse.integrations.extras import needs
from loopfuse.integrations.sessions import ClientChoice, SessionChoice, Sessions
from loopfuse.integrations.watch import Watch
from loopfuse.step import Step
from loopfuse.transcripts import read_messages
from loopfuse.transcripts.blocks import result_value
from loopfuse.transcripts.parse import parse_message
from loopfuse.transcripts.usage import read_usage
from loopfuse.verdict import LoopDetected

with needs("openai-agents"):
    import agents
    from agents import Agent, Model, RunConfig, Runner, ToolGuardrailFunctionOutput
    from agents.models import get_default_model
    from agents.models.fake_id import FAKE_RESPONSES_ID
    from agents.run_config import CallModelData, ModelInputData, ToolErrorFormatterArgs

__all__ = ["Loopfuse", "RunStopped"]


class RunStopped(LoopDetected, agents.AgentsException):
    """Ends a run as the limit on turns does. ``run_data`` is the work so far."""


class Loopfuse:
    """Use in place of ``Runner``, with the same arguments. A stop raises ``RunStopped``.

    ``fallback`` answers from a nudge until the next human turn. ``session`` and ``client`` are
    values, or functions of the run's ``context``.
    """

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        fallback: Model | str | None = None,
        session: SessionChoice[Any] = None,
        client: ClientChoice[Any] = None,
    ) -> None:
        self._sessions = Sessions(detector, session, client)
        self._fallback = fallback

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> agents.RunResult:
        run = _Run(self._sessions, self._fallback, options)
        try:
            return await Runner.run(starting_agent, input, **run.options)
        finally:
            await asyncio.to_thread(run.end)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> agents.RunResult:
        run = _Run(self._sessions, self._fallback, options)
        try:
            return Runner.run_sync(starting_agent, input, **run.options)
        finally:
            run.end()

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> agents.RunResultStreaming:
        run = _Run(self._sessions, self._fallback, options)
        result = Runner.run_streamed(starting_agent, input, **run.options)
        if task := result.run_loop_task:  # For failures: otherwise the run has ended itself.
            task.add_done_callback(lambda _: task.get_loop().run_in_executor(None, run.end))
        return result


class _Run(agents.RunHooks[Any]):
    """The hooks and the config of one run. The caller's own are called too."""

    def __init__(
        self, sessions: Sessions[Any], fallback: Model | str | None, options: dict[str, Any]
    ) -> None:
        self._sessions = sessions
        self._fallback = fallback
        self._hooks = options.get("hooks") or agents.RunHooks()
        given = options.get("run_config") or {}
        self._given: RunConfig = RunConfig(**given) if isinstance(given, dict) else given
        self._config = config = copy.copy(self._given)
        config.call_model_input_filter = self
        config.tool_error_formatter = self._tool_failed
        self.options = {**options, "hooks": self, "run_config": config}
        memory = options.get("session")
        self._thread = options.get("conversation_id") or (
            None if memory is None else memory.session_id
        )
        self._watch: Watch | None = None
        self._ticket: Hashable | None = None
        self._agent: Agent[Any] | None = None
        self._tools_running = 0
        self._failed: set[str] = set()

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        """The input filter. Agents that are used as tools inherit it, and are left alone."""
        watch = None
        if data.agent is self._agent and not self._tools_running:
            watch = await asyncio.to_thread(self._ask, data)
        request = data.model_data
        if theirs := self._given.call_model_input_filter:
            request = await _settled(theirs(data))
        if watch:
            request.input = watch.with_nudges(request.input, _user_message)
        return request

    def _ask(self, data: CallModelData[Any]) -> Watch:
        latest, prompts, results = None, [], []
        for item in reversed(data.model_data.input):
            if (message := parse_message(item)) is None:
                continue
            if message.role == "reply":
                latest = item
                break
            results += message.results
            if message.role == "user":
                prompts.append(message.text)
        if (watch := self._watch) is None:
            self._ticket = _ticket(latest)
            earlier = self._sessions.find(self._ticket)
            watch = self._watch = self._sessions.open(
                data.context, earlier, self._thread, alone=True
            )
        for result in reversed(results):  # Those that no hook is told of, such as handoffs.
            watch.answer(result.id, result.value, result.error)
        if verdict := watch.ask(reversed(prompts)):
            self.end()
            raise RunStopped(verdict)
        self._choose_model(watch)
        if not watch.session.config.watch_only:
            _add_guardrail(data.agent)
        return watch

    def _choose_model(self, watch: Watch) -> None:
        fallback = self._fallback if watch.struggling else None
        self._config.model = fallback or self._given.model

    async def refuse(self, context: Any) -> str | None:
        if (watch := self._watch) is None or context.agent is not self._agent:
            return None
        if text := await watch.arefusal(context.tool_call):
            await self._answer(watch, context.tool_call_id, text)
        return text

    async def _answer(self, watch: Watch, call_id: str, result: Any) -> None:
        watch.answer(call_id, result, call_id in self._failed or None)
        # A streamed run picks its model before it calls the filter.
        if self._fallback and not watch.waiting:
            await asyncio.to_thread(watch.judge)
            self._choose_model(watch)

    async def _tool_failed(self, failure: ToolErrorFormatterArgs[Any]) -> str | None:
        self._failed.add(failure.call_id)
        theirs = self._given.tool_error_formatter
        return await _settled(theirs(failure)) if theirs else None

    def end(self) -> None:
        watch, self._watch = self._watch, None
        if watch:
            self._sessions.end(self._ticket, watch)

    async def on_llm_end(self, context: Any, agent: Any, response: agents.ModelResponse) -> None:
        if self._watch:
            model = self._config.model or agent.model or get_default_model()
            name = model if isinstance(model, str) else getattr(model, "model", None)
            usage = read_usage(response.usage) if response.usage.total_tokens else None
            whole = {"object": "response", "output": response.output, "usage": usage, "model": name}
            step = read_messages([whole])[0]
            assert isinstance(step, Step)
            self._watch.reply(step)
            self._ticket = _ticket(response.output[-1] if response.output else None)
            self._failed.clear()
        await self._hooks.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        if self._watch and isinstance(tool, agents.FunctionTool):
            self._tools_running += 1
        await self._hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        if self._watch and isinstance(tool, agents.FunctionTool):
            self._tools_running -= 1
            shown = agents.ItemHelpers.tool_call_output_item(context.tool_call, result)["output"]
            await self._answer(self._watch, context.tool_call_id, result_value(shown))
        await self._hooks.on_tool_end(context, agent, tool, result)

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        self._agent = agent
        await self._hooks.on_agent_start(context, agent)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        await asyncio.to_thread(self.end)
        await self._hooks.on_agent_end(context, agent, output)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        await self._hooks.on_handoff(context, from_agent, to_agent)

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: str | None, input_items: list[Any]
    ) -> None:
        await self._hooks.on_llm_start(context, agent, system_prompt, input_items)


@agents.tool_input_guardrail(name="loopfuse")
async def _guardrail(data: agents.ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    config = data.context.run_config
    run = config.call_model_input_filter if config else None
    if isinstance(run, _Run) and (text := await run.refuse(data.context)):
        return ToolGuardrailFunctionOutput.reject_content(text)
    return ToolGuardrailFunctionOutput.allow()


def _add_guardrail(agent: Agent[Any]) -> None:
    """Only a tool's own guardrails can skip a call. Ours stays, and allows all in other runs."""
    tools: Sequence[Any] = [*agent.tools, *agent.mcp_servers]
    for tool in tools:
        present = getattr(tool, "tool_input_guardrails", [_guardrail]) or []
        if _guardrail not in present:
            tool.tool_input_guardrails = [*present, _guardrail]


def _ticket(item: object) -> Hashable | None:
    """Chat Completions models give every message the same id."""
    found = first(fields(item), "call_id", "id")
    return None if found in (None, FAKE_RESPONSES_ID) else ("agents", found)


def _user_message(text: str) -> Any:
    return {"role": "user", "content": text}


async def _settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
