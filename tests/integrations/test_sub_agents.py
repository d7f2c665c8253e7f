"""A sub-agent's tokens count once for the runs above it, in and across all frameworks."""

import asyncio
import itertools
from contextlib import ExitStack

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, wrap_model_call
from langchain_core.messages import HumanMessage
from pydantic import BaseModel

from benchmarks.chat_server import ChatServer, Say
from benchmarks.scripted import (
    MODEL,
    MODULES,
    TOKENS_IN,
    TOKENS_OUT,
    Outcome,
    Script,
    agent_class,
    in_langchain,
    in_openai_agents,
    in_pydantic_ai,
)
from loopfuse import Kind, LoopDetected, Step, Usage, agent
from loopfuse.guards import guard
from loopfuse.integrations import langchain, openai_agents
from loopfuse.integrations import pydantic_ai as pydantic_adapter
from tests.integrations.bench import GOAL, PAGES, TOKENS, Bench, healthy, looping, looping_for

USAGE = Usage(input_tokens=TOKENS_IN, output_tokens=TOKENS_OUT)
HEALTHY = len(PAGES) + 1
KINDS = [*MODULES, "bundled", "guard"]


def once(request):
    return "Done." if request.read()[-1][0] in ("result", "nudge") else ["watch price"]


class Bundled:
    def __init__(self, script, search, detector, servers, session=None):
        def respond(request):
            roles = [{"tool": "result"}.get(m["role"], m["role"]) for m in request["messages"]]
            made = script.reply(lambda: [(role, "") for role in roles])
            text, queries = (made, {}) if isinstance(made, str) else ("", made)
            calls = [("search", {"query": query}) for query in queries.values()]
            return Say(text, calls, usage=(TOKENS_IN, TOKENS_OUT))

        def tool(query: str) -> str:
            return search(query)

        tool.__name__ = "search"
        endpoint = servers.enter_context(ChatServer(respond)).endpoint()
        self.agent = agent.Agent(MODEL, [tool], endpoint=endpoint, detector=detector, escapes=[])
        self.session = session and detector.session(session)

    def run(self, prompt):
        result = self.agent.run(prompt, session=self.session)
        return Outcome(result.answer, result.verdict if result.status == "stopped" else None, [])


class Guarded:
    """A loop written by hand, whose guarded tool is given its session."""

    def __init__(self, script, search, detector, servers, session=None):
        self.script, self.search, self.detector, self.id = script, search, detector, session

    def run(self, prompt):
        session, lines = self.detector.session(self.id), [("user", prompt)]
        tool = guard(lambda query: self.search(query), session=session, name="search")
        try:
            while not (stop := session.over_budget()):
                made = self.script.reply(lambda: lines)
                session.charge(USAGE, MODEL)
                if isinstance(made, str):
                    return Outcome(made, None, [])
                lines.extend([("result", tool(query)) for query in made.values()])
        except LoopDetected as error:
            stop = error.verdict
        return Outcome(stop.message, stop, [])


@pytest.fixture
def build():
    with ExitStack() as servers:

        def build(kind, bench, decide, search=None, **options):
            script, search = Script(decide), search or bench.search
            if own := {"bundled": Bundled, "guard": Guarded}.get(kind):
                return own(script, search, bench.detector, servers, **options), script
            return agent_class(kind)(script, search, detector=bench.detector, **options), script

        yield build


def tokens(bench):
    return bench.detector.session("top").usage.tokens


def delegating(inner):
    def delegate(query):
        if hasattr(inner, "arun"):
            return asyncio.run(inner.arun(query)).text
        return inner.run(query).text

    return delegate


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(KINDS, KINDS)))
def test_a_sub_agent_spends_its_parents_budget(build, outer, inner):
    bench = Bench(semantic=False, budget={"tokens": 4 * TOKENS})
    child, below = build(inner, bench, healthy)
    parent, above = build(outer, bench, healthy, delegating(child), session="top")
    stop = parent.run(GOAL).verdict

    assert (stop.kind, len(above.requests), len(below.requests)) == (Kind.BUDGET, 1, 3)
    assert "parent" not in stop.reason
    assert tokens(bench) == 4 * TOKENS


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", MODULES)
def test_parallel_sub_agents_of_an_async_run_count_once(build, kind, stream):
    def decide(request):
        return ["maker", "shops", "cost"] if request.number == 1 else "Done."

    bench = Bench(semantic=False)
    child, _ = build("langchain", bench, once)
    parent, _ = build(kind, bench, decide, delegating(child), session="top")

    assert asyncio.run(parent.arun(GOAL, stream=stream)).text == "Done."
    session = bench.detector.session("top")
    assert session.steps == 2
    below = [event.usage.tokens for event in bench.of("suspend")]
    assert below == [2 * TOKENS] * 3
    # A streamed FunctionModel makes up its own usage.
    assert 0 < session.usage.tokens - sum(below) <= 2 * TOKENS + 40 * stream
    assert session.usage.tokens == 8 * TOKENS or (stream and kind == "pydantic-ai")


@pytest.mark.parametrize(
    ("kind", "session"), [*itertools.product([*MODULES, "bundled"], [None, "top"]), ("guard", None)]
)
def test_runaway_recursion_ends_at_the_depth(build, kind, session):
    bench = Bench(semantic=False, budget={"depth": 3})
    again, script = build(kind, bench, looping, lambda q: delegating(again)(q), session=session)
    stop = again.run(GOAL).verdict

    assert "budget.depth" in stop.reason
    assert len(script.requests) == 4


@pytest.mark.parametrize("kind", [*MODULES, "bundled"])
def test_a_sub_agents_stop_is_the_failure_of_a_tool(build, kind):
    bench = Bench(semantic=False)

    def delegate(query):
        with bench.detector.session():
            while True:
                guard(bench.search)(query)

    parent, _ = build(kind, bench, once, delegate, session="top")
    if kind == "openai-agents":  # The scripted agent turns off the SDK's handling of errors.
        parent.agent.tools = [in_openai_agents.search_tool(delegate)]

    assert parent.run(GOAL).text == "Done."
    assert next(e.step for e in bench.of("step") if e.session_id == "top").calls[0].error


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("kind", [*MODULES, "bundled"])
def test_a_guarded_tool_counts_once(build, kind, given):
    bench = Bench(semantic=False)
    session = bench.detector.session("top")
    helper = guard(lambda: "Logged.", name="log")

    def search(words, limit=5):
        helper()
        return bench.search(words)

    tool = guard(search, session=session if given and kind != "bundled" else None)
    assert build(kind, bench, healthy, tool, session="top")[0].run(GOAL).verdict is None
    assert (session.steps, session.usage.tokens) == (HEALTHY, HEALTHY * TOKENS)


def test_a_guarded_tool_raises_its_own_sessions_stop():
    bench = Bench(semantic=False, budget={"tokens": 2 * TOKENS})

    @guard(session=bench.detector.session("top"), timeout=30)
    async def delegate():
        child = bench.detector.session()
        for page in PAGES.values():
            if (verdict := await child.aobserve(Step(text=page, usage=USAGE))).action == "stop":
                raise LoopDetected(verdict)

    with pytest.raises(LoopDetected, match=r"budget\.tokens is used up"):
        asyncio.run(delegate())
    assert tokens(bench) == 2 * TOKENS


class Query(BaseModel):
    query: str


def sdk_agent(decide, tool):
    script = Script(decide)
    return agents.Agent("worker", model=in_openai_agents.Model(script), tools=[tool]), script


def as_tool(inner, **options):
    return inner.as_tool("search", "Search.", parameters=Query, **options)


def test_an_agent_used_as_a_tool_is_counted_and_stopped():
    for limit, requests in ((None, HEALTHY), (4 * TOKENS, 3)):
        bench = Bench(semantic=False, budget={"tokens": limit})
        inner, below = sdk_agent(healthy, in_openai_agents.search_tool(bench.search))
        inner.model.model = "gpt-4o"
        outer, above = sdk_agent(once, as_tool(inner))
        with pytest.raises(openai_agents.RunStopped) if limit else ExitStack():
            openai_agents.Loopfuse(bench.detector, session="top").run_sync(outer, GOAL)

        spent = bench.detector.session("top").usage.by_model
        assert spent["gpt-4o"].tokens == len(below.requests) * TOKENS == requests * TOKENS
        assert spent[MODEL].tokens == len(above.requests) * TOKENS


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_that_is_its_own_tool_ends_at_the_depth(stream):
    bench, runner = Bench(semantic=False, budget={"depth": 3}), agent_class("openai-agents")
    script = Script(looping)
    built = runner(script, bench.search, detector=bench.detector, session="top")
    built.agent.tools = [as_tool(built.agent)]

    assert "budget.depth" in asyncio.run(built.arun(GOAL, stream=stream)).verdict.reason
    assert (len(script.requests), tokens(bench)) == (4, 4 * TOKENS)


@pytest.mark.parametrize("stream", [False, True])
def test_the_steps_of_an_agent_used_as_a_tool_are_no_depth(stream):
    bench = Bench(semantic=False, budget={"depth": 1})
    inner, _ = sdk_agent(healthy, in_openai_agents.search_tool(bench.search))
    built = agent_class("openai-agents")(Script(once), None, detector=bench.detector)
    built.agent.tools = [as_tool(inner, on_stream=(lambda event: None) if stream else None)]

    assert asyncio.run(built.arun(GOAL, stream=stream)).text == "Done."


def test_a_sub_agent_counts_after_an_approval(build, bench):
    child, _ = build("langchain", bench, once)
    tool = in_openai_agents.search_tool(delegating(child), needs_approval=True)
    outer, _ = sdk_agent(lambda r: ["maker", "shops"] if r.number == 1 else "Done.", tool)
    runner = openai_agents.Loopfuse(bench.detector)

    async def approve():
        result = await runner.run(outer, GOAL)
        state = result.to_state()
        for call in result.interruptions:
            state.approve(call)
        return await runner.run(outer, state)

    assert asyncio.run(approve()).final_output == "Done."
    assert bench.of("suspend")[-1].usage.tokens == 6 * TOKENS


@pytest.mark.parametrize("watched", [False, True])
def test_pydantic_ai_delegation_with_shared_usage_counts_once(bench, watched):
    fuse = pydantic_adapter.Loopfuse(bench.detector)
    search = pydantic_ai.Tool(bench.search, name="search")
    model = in_pydantic_ai.model_of(Script(once))
    inner = pydantic_ai.Agent(model, tools=[search], capabilities=[fuse] * watched)

    async def delegate(ctx: pydantic_ai.RunContext, query: str):
        return (await inner.run(query, usage=ctx.usage)).output

    script = Script(lambda request: ["maker", "shops"] if request.number == 1 else "Done.")
    tools = [pydantic_ai.Tool(delegate, name="search")]
    outer = pydantic_ai.Agent(in_pydantic_ai.model_of(script), tools=tools, capabilities=[fuse])
    usage = pydantic_ai.RunUsage(input_tokens=5000)
    outer.run_sync(GOAL, conversation_id="top", usage=usage)

    assert tokens(bench) == usage.total_tokens - 5000 == 6 * TOKENS


@pytest.mark.parametrize("way", ["model", "agent", "reported"])
@pytest.mark.parametrize("kind", ["langchain", "langgraph"])
@pytest.mark.parametrize("sync", [True, False])
def test_model_calls_in_a_langchain_tool_count_once(build, kind, way, sync):
    bench, script = Bench(semantic=False), Script(once)
    model = in_langchain.Model(script=script)

    def delegate(query):
        if way == "agent":
            return in_langchain.Agent(script, bench.search).run(query).text
        messages = [HumanMessage(query), model.invoke(query)]
        if way == "reported":
            bench.detector.session().feed(messages)
        return "Found it."

    parent, _ = build(kind, bench, once, delegate, session="top")
    parent.run(GOAL) if sync else asyncio.run(parent.arun(GOAL))
    assert tokens(bench) == (2 + len(script.requests)) * TOKENS > 2 * TOKENS


def test_a_langchain_agent_without_an_adapter_is_stopped_with_its_parent(build):
    bench, script = Bench(semantic=False, budget={"tokens": 4 * TOKENS}), Script(looping)
    child = in_langchain.Agent(script, bench.search)
    parent, _ = build("langchain", bench, healthy, lambda q: child.run(q).text, session="top")

    assert parent.run(GOAL).verdict.kind is Kind.BUDGET
    assert (len(script.requests), tokens(bench)) == (3, 4 * TOKENS)


@pytest.mark.parametrize("sync", [True, False])
def test_the_requests_of_other_middleware_count(bench, sync):
    own, others = Script(looping_for(2)), Script(lambda request: "They want a price.")
    helper = in_langchain.Model(script=others)
    summaries = SummarizationMiddleware(helper, trigger=("messages", 3), keep=("messages", 2))

    def choose_tools(request, handler):
        helper.invoke("Which tools?")
        return handler(request)

    middleware = [langchain.Loopfuse(bench.detector, session="top"), summaries]
    middleware += [wrap_model_call(choose_tools)] * sync
    tools = [in_langchain.search_tool(bench.search)]
    graph = create_agent(in_langchain.Model(script=own), tools, middleware=middleware)
    state = {"messages": [("user", "Hello."), ("ai", "Hi."), ("user", "Well."), ("user", GOAL)]}
    graph.invoke(state) if sync else asyncio.run(graph.ainvoke(state))

    assert len(others.requests) == 3 + 3 * sync
    assert tokens(bench) == (len(own.requests) + len(others.requests)) * TOKENS
    assert not any(vars(langchain._OTHER_NODES).values())
