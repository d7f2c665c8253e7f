"""What is particular to the OpenAI Agents SDK."""

import asyncio

import agents
import pytest
from agents import Agent, RunConfig, Runner
from pydantic import BaseModel

from benchmarks.scripted import Script
from benchmarks.scripted.in_openai_agents import Model, search_tool
from loopfuse import LoopDetected
from loopfuse.integrations.openai_agents import Loopfuse, RunStopped
from tests.integrations.bench import GOAL, TOKENS, looping, looping_for, recovering


class Price(BaseModel):
    dollars: int


def agent_of(bench, decide, **options):
    options.setdefault("tools", [search_tool(bench.search)])
    return Agent("researcher", model=Model(Script(decide)), **options)


def test_a_stop_with_structured_output_carries_the_work_so_far(bench):
    with pytest.raises(RunStopped) as caught:
        Loopfuse(bench.detector).run_sync(agent_of(bench, looping, output_type=Price), GOAL)

    stop = caught.value
    assert isinstance(stop, LoopDetected)
    assert isinstance(stop, agents.AgentsException)
    assert len(stop.run_data.new_items) == 2 * stop.verdict.step


def test_the_callers_hooks_filter_and_formatter_still_work(bench):
    seen = []

    class Hooks(agents.RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            seen.append(result)

    def broken(query):
        raise OSError("disk full")

    def last_two(data):
        return agents.run_config.ModelInputData(data.model_data.input[-2:], None)

    def explain(failure):
        return f"Oops: {failure.error}"

    script = Script(recovering)
    agent = Agent("researcher", model=Model(script), tools=[search_tool(broken)])
    config = RunConfig(call_model_input_filter=last_two, tool_error_formatter=explain)
    result = Loopfuse(bench.detector).run_sync(agent, GOAL, hooks=Hooks(), run_config=config)

    assert result.last_agent is agent
    assert set(seen) == {"Oops: disk full"}
    assert [role for role, _ in script.requests[-1].read()] == ["call", "result", "nudge"]
    assert bench.of("step")[0].step.calls[0].error is True
    assert config.call_model_input_filter is last_two


def test_an_agent_is_still_watched_after_a_handoff(bench):
    specialist = agent_of(bench, looping)
    greeter = Model(Script(looping), tool="transfer_to_researcher")
    triage = Agent("triage", model=greeter, handoffs=[specialist])
    with pytest.raises(RunStopped) as caught:
        Loopfuse(bench.detector).run_sync(triage, GOAL)

    assert caught.value.run_data.last_agent is specialist
    assert len(bench.searched) <= 4
    assert len(bench.sessions) == 1


def test_an_agent_used_as_a_tool_is_one_call(bench):
    class Query(BaseModel):
        query: str

    inner = agent_of(bench, looping_for(7)).as_tool("search", "Search.", parameters=Query)
    Loopfuse(bench.detector).run_sync(agent_of(bench, looping_for(1), tools=[inner]), GOAL)

    assert len(bench.searched) == 7
    assert bench.actions == ["continue"] * 2
    assert bench.of("step")[0].step.calls[0].result == "I give up."


def test_the_plain_runner_is_not_affected(bench):
    tools = [search_tool(bench.search)]
    for _ in range(2):
        Loopfuse(bench.detector).run_sync(agent_of(bench, recovering, tools=tools), GOAL)
    bench.searched.clear()
    Runner.run_sync(agent_of(bench, looping_for(8), tools=tools), GOAL)

    assert len(bench.searched) == 8
    assert len(tools[0].tool_input_guardrails) == 1


def test_a_loop_is_seen_across_approvals(bench):
    agent = agent_of(bench, looping, tools=[search_tool(bench.search, needs_approval=True)])
    runner = Loopfuse(bench.detector)

    async def approve_all():
        state = GOAL
        while True:
            result = await runner.run(agent, state)
            state = result.to_state()
            state.approve(*result.interruptions)

    with pytest.raises(RunStopped) as caught:
        asyncio.run(approve_all())
    assert bench.of("suspend")[-1].usage.tokens == caught.value.verdict.step * TOKENS
    assert {event.step.calls[0].result for event in bench.of("step")[:3]} == {"No results"}


def test_a_history_that_the_server_keeps_is_watched(bench):
    script = Script(looping)
    agent = Agent("researcher", model=Model(script), tools=[search_tool(bench.search)])
    with pytest.raises(RunStopped):
        Loopfuse(bench.detector).run_sync(agent, GOAL, conversation_id="conv_1")

    assert bench.sessions == {"conv_1"}
    assert sum(request.nudged for request in script.requests) == 1
    sent = [line for request in script.requests for line in request.read() if line[0] == "result"]
    assert len(sent) == len(set(sent)) == len(script.requests) - 1


def test_a_streamed_run_that_fails_is_suspended(bench):
    async def stream():
        result = Loopfuse(bench.detector).run_streamed(agent_of(bench, looping), GOAL, max_turns=2)
        async for _ in result.stream_events():
            pass

    with pytest.raises(agents.MaxTurnsExceeded):
        asyncio.run(stream())
    assert [event.usage.tokens for event in bench.of("suspend")] == [2 * TOKENS]
