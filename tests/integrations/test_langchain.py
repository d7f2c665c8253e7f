"""What is particular to LangChain and LangGraph."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import Command
from pydantic import BaseModel

from benchmarks.scripted import Script
from benchmarks.scripted.in_langchain import Model, search_tool
from benchmarks.scripted.in_langgraph import asking, graph_of
from loopfuse import ConfigError, InputError, Kind, LoopDetected
from loopfuse.integrations import langgraph, resume
from loopfuse.integrations.langchain import Loopfuse, verdict_of
from loopfuse.verdict import MARK
from tests.integrations.bench import GOAL, PAGES, TOKENS, brief, healthy, looping, recovering

THREAD = {"configurable": {"thread_id": "chat"}}


def task():
    return {"messages": [HumanMessage(GOAL)]}


def agent_of(bench, decide, *others, tool="search", **options):
    model, middleware = Model(script=Script(decide), tool=tool), [Loopfuse(bench.detector), *others]
    return create_agent(model, [search_tool(bench.search)], middleware=middleware, **options)


class Answer(BaseModel):
    query: str


class Price(BaseModel):
    dollars: int


def test_a_stop_with_structured_output_has_a_verdict_and_no_answer(bench):
    result = agent_of(bench, looping, response_format=ToolStrategy(Answer)).invoke(task())

    assert verdict_of(result).kind is Kind.REPEAT
    assert result["structured_response"] is None
    assert MARK not in "".join(m.text for m in result["messages"] if isinstance(m, HumanMessage))


def test_structured_output_is_returned_and_counted(bench):
    agent = agent_of(bench, looping, tool="Answer", response_format=ToolStrategy(Answer))

    assert agent.invoke(task())["structured_response"] == Answer(query="watch price")
    assert bench.actions == ["continue"]


def test_output_that_never_validates_is_a_loop(bench):
    agent = agent_of(bench, looping, tool="Price", response_format=ToolStrategy(Price))

    assert verdict_of(agent.invoke(task())).action == "stop"


def test_calls_to_a_tool_that_does_not_exist_are_errors_and_a_loop(bench):
    assert verdict_of(agent_of(bench, looping, tool="browse").invoke(task())).action == "stop"
    assert bench.of("step")[0].step.calls[0].error is True


def test_the_stop_is_streamed_and_the_nudge_is_not(bench):
    streamed = [
        message for message, _ in agent_of(bench, looping).stream(task(), stream_mode="messages")
    ]

    assert streamed[-1].text == bench.of("suspend")[0].verdict.message
    assert not any(isinstance(message, HumanMessage) for message in streamed)


def test_a_request_that_is_tried_again_keeps_its_nudge(bench):
    def flaky(request):
        if request.number % 2:
            raise OSError("overloaded")
        return recovering(request)

    retry = ModelRetryMiddleware(initial_delay=0, jitter=False)
    tools, model = [search_tool(bench.search)], Model(script=Script(flaky))
    agent = create_agent(model, tools, middleware=[retry, Loopfuse(bench.detector)])

    assert agent.invoke(task())["messages"][-1].text == "I could not find it."
    assert len(bench.actions) == len(bench.searched) + 1


@pytest.mark.parametrize("same_process", [True, False])
def test_a_loop_is_seen_across_approvals(bench, same_process):
    approval = HumanInTheLoopMiddleware({"search": True})
    agent = agent_of(bench, looping, approval, checkpointer=InMemorySaver())
    result = agent.invoke(task(), THREAD)
    while "__interrupt__" in result:
        if not same_process:
            resume._INDEX.clear()
        result = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)

    stop = verdict_of(agent.get_state(THREAD).values)
    assert stop.step <= 6
    assert bench.detector.session("chat").usage.tokens == stop.step * TOKENS


def test_a_person_can_resume_a_stopped_thread(bench):
    def decide(request):
        return "Found it." if bench.of("resume") else looping(request)

    agent = agent_of(bench, decide, checkpointer=InMemorySaver())
    assert verdict_of(agent.invoke(task(), THREAD))
    assert verdict_of(agent.invoke({"messages": []}, THREAD))
    bench.detector.session("chat").resume()

    assert agent.invoke({"messages": []}, THREAD)["messages"][-1].text == "Found it."


def test_a_thread_id_without_a_checkpointer_is_only_a_label(bench):
    agent_of(bench, lambda request: "Hello.").batch([task(), task()], THREAD)

    assert len(bench.sessions) == 2


def test_an_agent_that_is_a_node_keeps_its_session_between_turns(bench):
    outer = StateGraph(MessagesState).add_node("worker", agent_of(bench, brief))
    graph = outer.add_edge(START, "worker").compile(InMemorySaver())
    graph.invoke(task(), THREAD)
    graph.invoke({"messages": [HumanMessage("Where is it sold?")]}, THREAD)

    assert [event.usage.tokens // TOKENS for event in bench.of("suspend")] == [2, 4]


def test_a_handoff_to_the_parent_graph_ends_the_run(bench):
    bench.search = lambda query: Command(goto="billing", graph=Command.PARENT)
    outer = StateGraph(MessagesState).add_node("triage", agent_of(bench, looping))
    outer.add_node("billing", lambda state: {}).add_edge(START, "triage").compile().invoke(task())

    assert [event.usage.tokens for event in bench.of("suspend")] == [TOKENS]


class Appended(TypedDict):
    messages: Annotated[list, operator.add]


class Validated(BaseModel):
    messages: Annotated[list, add_messages]


@dataclass(frozen=True)
class Frozen:
    messages: Annotated[list, add_messages]


@pytest.mark.parametrize("schema", [Appended, Validated, Frozen])
def test_an_async_node_with_any_kind_of_state_gets_the_nudge(bench, schema):
    model, fuse = Model(script=Script(recovering)), langgraph.Loopfuse(bench.detector)

    async def ask(state, config: RunnableConfig):
        assert config["configurable"]["thread_id"] == "chat"
        messages = state["messages"] if schema is Appended else state.messages
        return Command(update={"messages": [await model.ainvoke(messages)]})

    graph = graph_of(fuse.node(ask), fuse.tools([search_tool(bench.search)]), schema).compile()

    assert asyncio.run(graph.ainvoke(task(), THREAD))["messages"][-1].text == "I could not find it."


def test_errors_that_the_tool_node_handles_are_seen(bench):
    def broken(query):
        raise OSError("disk full")

    fuse = langgraph.Loopfuse(bench.detector)
    ask = fuse.node(asking(Model(script=Script(looping))))
    graph = graph_of(ask, fuse.tools([search_tool(broken)], handle_tool_errors=True)).compile()

    assert verdict_of(graph.invoke(task())).action == "stop"
    first = bench.of("step")[0].step.calls[0]
    assert first.error is True
    assert "disk full" in first.result


def test_a_graph_that_ignores_the_stop_is_ended_by_an_exception(bench):
    script = Script(lambda request: "I am sorry for the confusion. Let me try that again.")
    graph = StateGraph(MessagesState)
    graph.add_node("writer", langgraph.Loopfuse(bench.detector).node(asking(Model(script=script))))
    graph.add_node("critic", lambda state: {"messages": [HumanMessage("Not good enough.")]})
    graph.add_edge(START, "writer").add_edge("writer", "critic").add_edge("critic", "writer")

    with pytest.raises(LoopDetected):
        graph.compile().invoke(task(), {"recursion_limit": 60})
    assert len(script.requests) <= 14  # Each of the critic's messages gets one attempt.


def test_nodes_that_are_not_watched_may_speak_between(bench):
    fuse = langgraph.Loopfuse(bench.detector)
    graph = graph_of(
        fuse.node(asking(Model(script=Script(healthy)))), fuse.tools([search_tool(bench.search)])
    )
    graph.edges.remove(("tools", "model"))
    graph.add_node("notes", lambda state: {"messages": [AIMessage("Noted.")]})
    graph.add_edge("tools", "notes").add_edge("notes", "model").compile().invoke(task())

    results = [call.result for event in bench.of("step") for call in event.step.calls]
    assert results == list(PAGES.values())
    assert len(bench.sessions) == 1


def test_nodes_that_cannot_be_watched_are_refused(bench):
    fuse = langgraph.Loopfuse(bench.detector)
    with pytest.raises(ConfigError, match="takes a function"):
        fuse.node(Model(script=None))
    node = fuse.node(lambda state: {"messages": [("assistant", "Hello.")]})
    graph = StateGraph(MessagesState).add_node("model", node).add_edge(START, "model").compile()
    with pytest.raises(InputError, match="AIMessage"):
        graph.invoke(task())


def test_a_node_that_returns_the_whole_history_gets_each_nudge_once(bench):
    model, fuse = Model(script=Script(looping)), langgraph.Loopfuse(bench.detector)

    def ask(state: MessagesState):
        return {"messages": [*state["messages"], model.invoke(state["messages"])]}

    graph = graph_of(fuse.node(ask), fuse.tools([search_tool(bench.search)]))
    said = "".join(m.text for m in graph.compile().invoke(task())["messages"])
    assert said.count(f"\n\n{MARK}") == bench.actions.count("nudge") > 0
