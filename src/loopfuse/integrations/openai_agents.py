"""A runner for the OpenAI Agents SDK."""

import asyncio
import copy
import inspect
from collections.abc import Hashable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

from loopfuse._session.scopes import ToolScope, inside
from loopfuse._session.transaction import check_depth
from loopfuse._values import fields, first
from loopfuse.integrations.adapter import Adapter
from loopfuse.integrations.extras import needs
from loopfuse.integrations.monitor import RunMonitor
from loopfuse.integrations.shared_usage import SharedUsage
from loopfuse.step import Step
from loopfuse.transcripts import read_messages
from loopfuse.transcripts.blocks import result_value
from loopfuse.transcripts.parse import parse_message
from loopfuse.transcripts.usage import read_usage, served_by
from loopfuse.verdict import Action, LoopDetected

with needs("openai-agents"):
    import agents
    from agents import (
        Agent,
        Model,
        MultiProvider,
        OpenAIProvider,
        RunConfig,
        Runner,
        ToolGuardrailFunctionOutput,
    )
    from agents.models import get_default_model
    from agents.models.fake_id import FAKE_RESPONSES_ID
    from agents.run_config import CallModelData, ModelInputData, ToolErrorFormatterArgs

__all__ = ["Loopfuse", "RunStopped"]

#: For each ``as_tool`` agent that the running code is inside: the monitored run, and its own task.
_NESTED: ContextVar[tuple[tuple[object, object], ...]] = ContextVar("loopfuse_nested", default=())


class RunStopped(LoopDetected, agents.AgentsException):
    """Ends a run as the limit on turns does. ``run_data`` is the work so far."""


class Loopfuse(Adapter[Any, Model]):
    """Use in place of ``Runner``, with the same arguments. A stop raises ``RunStopped``."""

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> agents.RunResult:
        run = _Run(self, options)
        try:
            with inside(run.scope):
                return await Runner.run(starting_agent, input, **run.options)
        finally:
            await asyncio.to_thread(run.end)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> agents.RunResult:
        run = _Run(self, options)
        try:
            with inside(run.scope):
                return Runner.run_sync(starting_agent, input, **run.options)
        finally:
            run.end()

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> agents.RunResultStreaming:
        run = _Run(self, options)
        with inside(run.scope, close=False):
            result = Runner.run_streamed(starting_agent, input, **run.options)
        if task := result.run_loop_task:  # A run that fails calls no hook, so it is ended here.
            end = copy_context().run
            task.add_done_callback(lambda _: task.get_loop().run_in_executor(None, end, run.end))
        return result


class _Run(agents.RunHooks[Any]):
    """The hooks and the config of one run. The caller's own are called too."""

    def __init__(self, adapter: Loopfuse, options: dict[str, Any]) -> None:
        self._adapter, self._fallback = adapter, adapter.fallback
        self._hooks = options.get("hooks") or agents.RunHooks()
        given = options.get("run_config") or {}
        self._original: RunConfig = RunConfig(**given) if isinstance(given, dict) else given
        self._config = config = copy.copy(self._original)
        config.call_model_input_filter = self
        config.tool_error_formatter = self._tool_failed
        # The SDK's own usage leaves out fees and the cost that a provider reports.
        raw_usage = agents.ModelSettings(preserve_raw_usage=True)
        config.model_settings = raw_usage.resolve(config.model_settings)
        self.options = {**options, "hooks": self, "run_config": config}
        memory = options.get("session")
        self._conversation = options.get("conversation_id") or (
            None if memory is None else memory.session_id
        )
        self._monitor: RunMonitor | None = None
        self.scope = ToolScope(None)
        """No hook runs in a tool's task, so the whole run is in the scope of its tools."""
        self._usage: SharedUsage | None = None
        self._latest_model: str | Model | None = None
        """The model that this run, or an agent in one of its tools, has asked last."""
        self._key: Hashable = None
        self._call_keys: list[Hashable] = []
        self._agent: Agent[Any] | None = None
        self._starting = asyncio.Lock()
        self._tools_running = 0
        self._failed: set[str] = set()

    async def __call__(self, data: CallModelData[Any]) -> ModelInputData:
        """The input filter. Agents that are used as tools inherit it, and are not judged."""
        monitor = None
        if data.agent is self._agent and not self._tools_running:
            monitor = await asyncio.to_thread(self._before_request, data)
        elif self._monitor:
            outer = tuple(level for level in _NESTED.get() if level[0] is self)
            if (level := (self, asyncio.current_task())) not in outer:
                _NESTED.set(outer := (*outer, level))
            await asyncio.to_thread(self._before_sub_agent, self._monitor, data.agent, len(outer))
        request = data.model_data
        if theirs := self._original.call_model_input_filter:
            request = await _awaited(theirs(data))
        if monitor:
            request.input = monitor.with_nudges(request.input)
        return request

    def _before_sub_agent(self, monitor: RunMonitor, agent: Agent[Any], depth: int) -> None:
        monitor.charge_reply()
        self._charge_sub_agents(monitor)
        self._latest_model = self._config.model or agent.model or get_default_model()
        check_depth(monitor.session, depth)
        if (verdict := monitor.session.feed([])).enforced and verdict.action is Action.STOP:
            raise RunStopped(verdict)

    def _charge_sub_agents(self, monitor: RunMonitor) -> None:
        """Count what others have added to the run's usage, at the latest model's prices."""
        if self._usage and (rest := self._usage.take_rest()):
            model = self._latest_model
            usage = served_by(rest, None, model and self._base_url(model))
            monitor.session.charge(usage, _name_of(model))

    def _start(self, context: Any, key: Hashable) -> RunMonitor:
        self._key = key
        self._monitor = self._adapter.start(
            context, conversation_id=self._conversation, resume_key=key
        )
        self._monitor.bind(self.scope)
        return self._monitor

    def _before_request(self, data: CallModelData[Any]) -> RunMonitor:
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
        monitor = self._monitor or self._start(data.context, _resume_key(latest))
        self._charge_sub_agents(monitor)
        for result in reversed(results):  # No hook reports some results, such as a handoff's.
            monitor.after_tool(result.id, result.value, result.error)
        if verdict := monitor.before_model(reversed(prompts)):
            self.end()
            raise RunStopped(verdict)
        self._choose_model(monitor)
        if not monitor.session.config.watch_only:
            _add_guardrail(data.agent)
        return monitor

    def _choose_model(self, monitor: RunMonitor) -> None:
        fallback = self._fallback if monitor.needs_fallback else None
        self._config.model = fallback or self._original.model

    async def refuse(self, context: Any) -> str | None:
        if (monitor := self._monitor) is None or context.agent is not self._agent:
            return None
        if text := await monitor.abefore_tool(context.tool_call):
            await self._report_result(monitor, context.tool_call_id, text)
        return text

    async def _report_result(self, monitor: RunMonitor, call_id: str, result: Any) -> None:
        monitor.after_tool(call_id, result, call_id in self._failed or None)
        # A streamed run picks its model before it calls the filter.
        if self._fallback and not monitor.awaits_results:
            await asyncio.to_thread(monitor.judge)
            self._choose_model(monitor)

    async def _tool_failed(self, failure: ToolErrorFormatterArgs[Any]) -> str | None:
        self._failed.add(failure.call_id)
        theirs = self._original.tool_error_formatter
        return await _awaited(theirs(failure)) if theirs else None

    def end(self) -> None:
        monitor, self._monitor = self._monitor, None
        self.scope.session = None
        try:
            if monitor:
                self._charge_sub_agents(monitor)
        finally:
            usage, self._usage = self._usage, None
            if usage:
                usage.leave()
            if monitor:
                monitor.end(self._key)
                if monitor.awaits_results:  # After an approval, any of the calls may run first.
                    for key in self._call_keys:
                        monitor.save(key)

    def _join(self, context: Any) -> SharedUsage:
        self._usage = self._usage or SharedUsage.join(context.usage)
        return self._usage

    async def on_llm_end(self, context: Any, agent: Any, response: agents.ModelResponse) -> None:
        if self._monitor:
            model = self._config.model or agent.model or get_default_model()
            name = _name_of(model)
            usage = read_usage(response.raw_usage) or read_usage(response.usage)
            usage = served_by(usage, None, self._base_url(model))
            whole = {"object": "response", "output": response.output, "usage": usage, "model": name}
            step = read_messages([whole])[0]
            assert isinstance(step, Step)
            self._monitor.after_reply(step)
            self._key = _resume_key(response.output[-1] if response.output else None)
            self._call_keys = [_resume_key({"id": call.id}) for call in step.calls]
            self._latest_model = model
            self._join(context).add_own(response.usage)
            self._failed.clear()
        await self._hooks.on_llm_end(context, agent, response)

    def _base_url(self, model: str | Model) -> object:
        provider = self._config.model_provider
        if isinstance(model, str) and type(provider) in (MultiProvider, OpenAIProvider):
            model = provider.get_model(model)
        # The SDK's models for OpenAI's APIs have no public attribute for their address.
        client = getattr(model, "_client", model)
        return getattr(client, "base_url", None)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        if isinstance(tool, agents.FunctionTool):
            async with self._starting:
                if self._monitor is None:  # A run that resumes after an approval begins with tools.
                    key = _resume_key(context.tool_call)
                    await asyncio.to_thread(self._start, context.context, key)
            self._join(context)
            self._tools_running += 1
        await self._hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        if self._monitor and isinstance(tool, agents.FunctionTool):
            self._tools_running -= 1
            shown = agents.ItemHelpers.tool_call_output_item(context.tool_call, result)["output"]
            await self._report_result(self._monitor, context.tool_call_id, result_value(shown))
        await self._hooks.on_tool_end(context, agent, tool, result)

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        self._agent = agent
        self._join(context)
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
    """Only a tool's own guardrails can skip a call. This one has no effect in other runs."""
    tools: Sequence[Any] = [*agent.tools, *agent.mcp_servers]
    for tool in tools:
        present = getattr(tool, "tool_input_guardrails", [_guardrail]) or []
        if _guardrail not in present:
            tool.tool_input_guardrails = [*present, _guardrail]


def _resume_key(item: object) -> Hashable:
    """The id of an output item, unless it is the one that all Chat Completions messages get."""
    found = first(fields(item), "call_id", "id")
    return None if found in (None, FAKE_RESPONSES_ID) else ("agents", found)


def _name_of(model: str | Model | None) -> str | None:
    return model if isinstance(model, str) else getattr(model, "model", None)


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
