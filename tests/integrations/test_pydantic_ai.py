"""What is particular to Pydantic AI."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    AgentRunError,
    BinaryContent,
    DeferredToolRequests,
    ModelRetry,
    RunContext,
    Tool,
    ToolReturn,
)

from benchmarks.scripted import Script
from benchmarks.scripted.in_pydantic_ai import model_of
from loopfuse import LoopDetected
from loopfuse.integrations.pydantic_ai import Loopfuse, RunStopped
from tests.integrations.bench import GOAL, TOKENS, looping, looping_for


class Answer(BaseModel):
    query: str


def agent_of(bench, decide, search=None, tool="search", approval=False, **options):
    tools = [Tool(search or bench.search, name="search", requires_approval=approval)]
    model = model_of(Script(decide), tool)
    return Agent(model, tools=tools, capabilities=[Loopfuse(bench.detector)], **options)


def test_a_stop_with_structured_output_carries_the_work_so_far(bench):
    with pytest.raises(RunStopped) as caught:
        agent_of(bench, looping, output_type=Answer).run_sync(GOAL)

    stop = caught.value
    assert isinstance(stop, LoopDetected)
    assert isinstance(stop, AgentRunError)
    assert str(stop) == stop.message == stop.verdict.reason
    assert stop.conversation.messages[-1].parts[0].part_kind == "tool-return"


def test_structured_output_is_returned_and_counted(bench):
    result = agent_of(bench, looping, tool="final_result", output_type=Answer).run_sync(GOAL)

    assert result.output == Answer(query="watch price")
    assert bench.actions == ["continue"]


def refusing(query: str):
    raise ModelRetry("Ask for something else.")


def counting(query: int):
    return query


@pytest.mark.parametrize("search", [refusing, counting])
def test_retries_are_errors_and_a_loop(bench, search):
    with pytest.raises(RunStopped):
        agent_of(bench, looping, search, retries=50).run_sync(GOAL)

    assert bench.of("step")[0].step.calls[0].error is True


def test_what_a_tool_shows_the_model_is_no_human_turn(bench):
    def screenshot(query: str):
        bench.search(query)
        return ToolReturn("Unchanged", content=f"Capture number {'I' * len(bench.searched)}")

    with pytest.raises(RunStopped):
        agent_of(bench, looping, screenshot).run_sync(GOAL)
    assert len(bench.of("turn")) == 1


def test_images_are_told_apart(bench):
    def screenshot(query: str):
        bench.search(query)
        return BinaryContent(bytes([len(bench.searched)]), media_type="image/png")

    agent_of(bench, looping_for(2), screenshot).run_sync(GOAL)
    first, second = (event.step.calls[0].result for event in bench.of("step")[:2])
    assert first != second


def test_a_sub_agent_that_inherits_the_conversation_has_its_own_session(bench):
    inner = agent_of(bench, looping_for(2))

    async def delegate(ctx: RunContext, query: str):
        return (await inner.run(query, message_history=ctx.messages[:-1])).output

    agent_of(bench, looping_for(1), delegate).run_sync(GOAL, conversation_id="chat")

    assert bench.detector.session("chat").steps == 2
    assert [event.verdict.step for event in bench.of("suspend")] == [3]


def test_a_loop_is_seen_across_approvals(bench):
    agent = agent_of(bench, looping, approval=True, output_type=[str, DeferredToolRequests])

    def approve_all():
        result = agent.run_sync(GOAL)
        while True:
            approved = result.output.build_results(approve_all=True)
            history = result.all_messages()
            result = agent.run_sync(message_history=history, deferred_tool_results=approved)

    with pytest.raises(RunStopped) as caught:
        approve_all()
    assert bench.of("suspend")[-1].usage.tokens == caught.value.verdict.step * TOKENS
    assert len(bench.searched) <= 4


def test_a_run_that_is_cancelled_is_suspended(bench):
    async def cancelled():
        started = asyncio.Event()

        async def hang(query: str):
            started.set()
            await asyncio.Event().wait()

        run = asyncio.create_task(agent_of(bench, looping, hang).run(GOAL))
        await started.wait()
        run.cancel()
        await run

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    assert [event.usage.tokens for event in bench.of("suspend")] == [TOKENS]
