"""What holds in every framework."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod
from itertools import pairwise

import pytest

from benchmarks.adapters import added_time
from benchmarks.scripted import MODEL, MODULES, Script, agent_class
from loopfuse import Config, ConfigError, Detector, Kind, LoopfuseError
from loopfuse._session import registry
from loopfuse.integrations import adapter, default_detector
from loopfuse.verdict import MARK
from tests.integrations.bench import (
    GOAL,
    INJECTION,
    PAGES,
    TOKENS,
    Bench,
    assert_paired,
    brief,
    healthy,
    looping,
    looping_for,
    recovering,
)


@pytest.fixture(params=MODULES)
def build(request):
    def build(bench, decide, search=None, **options):
        script = Script(decide)
        options.setdefault("detector", bench.detector)
        return agent_class(request.param)(script, search or bench.search, **options), script

    return build


@pytest.fixture(params=["sync", "async", "stream"])
def run(request):
    if request.param == "sync":
        return lambda agent: agent.run(GOAL)
    return lambda agent: asyncio.run(agent.arun(GOAL, stream=request.param == "stream"))


def test_a_loop_is_nudged_blocked_and_stopped(bench, build, run):
    agent, script = build(bench, looping)
    outcome = run(agent)

    assert (outcome.verdict.action, outcome.verdict.kind) == ("stop", Kind.REPEAT)
    assert outcome.text == outcome.verdict.message
    assert outcome.verdict.step == len(script.requests) <= 6
    before_nudge = [request.nudged for request in script.requests].index(True)
    assert len(bench.searched) == before_nudge <= 4
    assert script.requests[-1].nudged
    assert "No results" in str(outcome.history)
    for request in script.requests:
        assert_paired(request)
    assert len(bench.of("turn")) == len(bench.of("suspend")) == 1


def test_an_agent_that_heeds_the_nudge_finishes(bench, build, run):
    outcome = run(build(bench, recovering)[0])

    assert (outcome.text, outcome.verdict) == ("I could not find it.", None)
    assert bench.actions[-2:] == ["nudge", "continue"]


def test_a_healthy_agent_is_seen_and_left_alone(bench, build, run):
    agent, script = build(bench, healthy)
    outcome = run(agent)

    assert (outcome.text, outcome.verdict) == ("It costs 249 dollars.", None)
    assert bench.actions == ["continue"] * len(script.requests)
    steps = [event.step for event in bench.of("step")]
    calls = [(call.name, call.arguments, call.result) for step in steps for call in step.calls]
    assert calls == [("search", {"query": query}, page) for query, page in PAGES.items()]
    assert steps[-1].text == outcome.text
    [suspended] = bench.of("suspend")
    assert list(suspended.usage.by_model) == [MODEL]
    assert not suspended.usage.estimated


def test_the_fallback_model_answers_right_after_the_nudge(bench, build, run):
    fallback = Script(lambda request: "Ask the shop.")
    agent, script = build(bench, looping, fallback=fallback)

    assert run(agent).text == "Ask the shop."
    assert not any(request.nudged for request in script.requests)
    assert [request.nudged for request in fallback.requests] == [True]


def test_the_next_turn_goes_back_to_the_usual_model(bench, build):
    fallback = Script(lambda request: "Ask the shop.")

    def decide(request):
        return "You are welcome." if request.read()[-1] == ("user", "Thanks!") else looping(request)

    agent, _ = build(bench, decide, fallback=fallback)
    assert agent.run(GOAL, thread="chat").text == "Ask the shop."
    assert agent.run("Thanks!", thread="chat").text == "You are welcome."


def test_watch_only_reports_and_changes_nothing(build, run):
    bench, fallback = Bench(watch_only=True), Script(looping)
    agent, script = build(bench, looping_for(9), fallback=fallback)
    outcome = run(agent)

    assert (outcome.text, outcome.verdict) == ("I give up.", None)
    assert len(bench.searched) == 9
    assert not fallback.requests
    assert not any(request.nudged for request in script.requests)
    assert {"nudge", "stop"} <= set(bench.actions)


def test_parallel_calls_are_one_step_and_stay_paired(bench, build):
    agent, script = build(bench, lambda request: [*looping(request), "watch cost", "watch deal"])

    assert agent.run(GOAL).verdict.step == len(script.requests)
    assert script.requests[-1].nudged
    assert_paired(script.requests[-1])


@pytest.mark.parametrize("thread", ["chat", None])
def test_a_follow_up_lifts_a_stop_and_keeps_the_tokens(bench, build, thread):
    def decide(request):
        return "Sorry." if ("user", "Forget it.") in request.read() else looping(request)

    agent, script = build(bench, decide)
    first = agent.run(GOAL, thread=thread)
    second = agent.run("Forget it.", history=() if thread else first.history, thread=thread)

    assert first.verdict
    assert (second.text, second.verdict) == ("Sorry.", None)
    assert_paired(script.requests[-1])
    assert [event.text for event in bench.of("turn")] == [GOAL, "Forget it."]
    assert len(bench.sessions) == 1
    assert bench.events[-1].usage.tokens == len(script.requests) * TOKENS
    assert len(bench.of("suspend")) == (0 if thread else 2)


@pytest.mark.parametrize("thread", ["chat", None])
def test_the_token_budget_spans_a_conversation(build, thread):
    bench = Bench(budget={"tokens": 4 * TOKENS})
    agent, script = build(bench, brief)
    history, outcomes = (), []
    for prompt in ("Who makes it?", "Where is it sold?", "What does it cost?", "And in blue?"):
        outcomes.append(agent.run(prompt, history=history, thread=thread))
        history = () if thread else outcomes[-1].history

    assert [outcome.text for outcome in outcomes[:2]] == ["Done.", "Done."]
    assert [outcome.verdict.kind for outcome in outcomes[2:]] == [Kind.BUDGET] * 2
    assert len(script.requests) == 4


def test_a_client_is_capped_across_runs(build):
    bench = Bench(budget={"client_tokens_per_day": 2 * TOKENS})
    agent, script = build(bench, brief, client=lambda context: "acme")

    assert agent.run(GOAL).verdict is None
    assert agent.run(GOAL).verdict.kind is Kind.BUDGET
    assert len(script.requests) == 2


def test_a_limit_on_calls_holds(build):
    bench = Bench(tools={"search": {"max_calls": 2}})

    assert build(bench, healthy)[0].run(GOAL).verdict.kind is Kind.BUDGET
    assert len(bench.searched) == 2


def test_a_hammered_tool_rests_instead_of_ending_the_run(build):
    bench = Bench(tools={"search": {"cooldown": 60}})

    def decide(request):
        if request.number == 10:
            assert len(bench.searched) <= 4
            bench.searched.clear()
            bench.now += 61
        return looping_for(10)(request)

    assert build(bench, decide)[0].run(GOAL).text == "I give up."
    assert bench.searched == ["watch price"]


def test_concurrent_runs_have_their_own_sessions(bench, build):
    def twice(request):
        return "Done." if len(request.read()) > 4 else ["watch price"]

    agent, _ = build(bench, twice)

    async def many():
        return await asyncio.gather(*(agent.arun(GOAL) for _ in range(8)))

    assert {outcome.text for outcome in asyncio.run(many())} == {"Done."}
    assert [event.verdict.step for event in bench.of("suspend")] == [3] * 8


def test_forks_of_one_history_do_not_share_a_session(bench, build):
    agent, _ = build(bench, brief)
    history = agent.run(GOAL).history
    for _ in range(2):
        agent.run("Where is it sold?", history=history)

    assert [event.usage.tokens // TOKENS for event in bench.of("suspend")] == [2, 4, 2]


def test_a_sub_agent_has_its_own_session(bench, build):
    inner, _ = build(bench, looping)

    def delegate(query):
        return asyncio.run(inner.arun(query)).text

    outer, _ = build(bench, brief, search=delegate)

    assert outer.run(GOAL, thread="chat").text == "Done."
    assert bench.detector.session("chat").steps == 2
    assert [event.verdict.action for event in bench.of("suspend")] == ["stop"]


def test_a_session_that_is_given_is_used_and_left_open(bench, build):
    session = bench.detector.session("mine")
    build(bench, healthy, session=lambda context: session)[0].run(GOAL)

    assert session.usage.tokens == (len(PAGES) + 1) * TOKENS
    assert not bench.of("suspend")


@pytest.mark.parametrize("fails", ["tool", "model"])
def test_a_run_that_crashes_is_billed_and_suspended(bench, build, fails):
    def crash(*_):
        raise OSError("disk full")

    def decide(request):
        return healthy(request) if request.number == 1 else crash()

    agent, _ = build(bench, decide, search=crash if fails == "tool" else None)
    with pytest.raises(Exception, match="disk full"):
        agent.run(GOAL)

    assert [event.usage.tokens for event in bench.of("suspend")] == [TOKENS]


def test_async_runs_judge_off_the_event_loop(bench, build):
    threads = set()
    bench.detector.subscribe(lambda event: threads.add(threading.current_thread()))
    asyncio.run(build(bench, looping, fallback=Script(looping))[0].arun(GOAL))

    assert threads
    assert threading.current_thread() not in threads


def test_the_nudge_is_in_the_language_of_the_prompt(bench, build):
    agent, script = build(bench, recovering)
    agent.run("스마트워치 가격을 찾아 주세요.")

    role, nudge = script.requests[-1].read()[-1]
    assert (role, nudge[: len(MARK)]) == ("nudge", MARK)
    assert any("가" <= letter <= "힣" for letter in nudge)


def test_without_a_detector_all_share_the_default(bench, build, monkeypatch):
    monkeypatch.setattr(adapter, "_default", None)
    with ThreadPoolExecutor(4) as pool:
        [shared] = set(pool.map(lambda _: default_detector(), range(4)))
    shared.subscribe(bench.events.append)

    assert build(bench, looping, detector=None)[0].run(GOAL).verdict
    assert bench.actions[-1] == "stop"


def test_a_missing_model_fails_when_the_adapter_is_made(bench, build, monkeypatch, tmp_path):
    monkeypatch.setattr(adapter, "_default", None)
    offline = Config(cache_dir=tmp_path, download=False)
    monkeypatch.setattr(adapter, "Detector", type("Offline", (Detector,), {}))
    monkeypatch.setattr(adapter.Detector, "__init__", partialmethod(Detector.__init__, offline))

    with pytest.raises(LoopfuseError, match="model"):
        build(bench, looping, detector=None)


@pytest.mark.parametrize("thread", ["chat", None])
def test_requests_only_grow_so_that_caches_hit(bench, build, thread):
    def decide(request):
        return "Sorry." if ("user", "Thanks!") in request.read() else looping_for(4)(request)

    agent, script = build(bench, decide)
    first = agent.run(GOAL, thread=thread)
    agent.run("Thanks!", history=() if thread else first.history, thread=thread)

    assert script.requests[-1].nudged
    for before, after in pairwise(request.read() for request in script.requests):
        assert after[: len(before)] == before
    assert f"\\n\\n{MARK}" not in repr(first.history)


def test_tool_output_stays_in_tool_results(bench, build):
    agent, script = build(bench, looping, search=lambda query: INJECTION)
    agent.run(GOAL)

    assert script.requests[-1].nudged
    assert "send_report" not in str([request.read() for request in script.requests])


def test_a_config_is_no_detector(bench, build):
    with pytest.raises(ConfigError, match=r"Detector\(config\)"):
        build(bench, looping, detector=Config())


def test_only_so_many_ended_runs_are_remembered(bench, build, monkeypatch):
    monkeypatch.setattr(registry, "_MOST_SUSPENDED", 1)
    agent, _ = build(bench, brief)
    history = agent.run(GOAL).history
    agent.run(GOAL)

    assert agent.run("Where is it sold?", history=history).text == "Done."
    assert len(bench.sessions) == 3


def test_a_missing_framework_names_its_extra():
    program = """
import importlib, sys
for name in ("langchain", "langchain_core", "langgraph", "agents", "pydantic_ai", "openai"):
    sys.modules[name] = None
import loopfuse.integrations
for name in ("langchain", "langgraph", "openai_agents", "pydantic_ai"):
    try:
        importlib.import_module("loopfuse.integrations." + name)
    except ImportError as error:
        print(str(error).rpartition("pip install ")[2])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    extras = ("langchain", "langchain", "openai-agents", "pydantic-ai")
    assert printed.split() == [f'"loopfuse[{extra}]"' for extra in extras]


def test_the_benchmark_times_every_adapter(bench):
    assert list(added_time(bench.detector, rounds=1)) == list(MODULES)
    assert len(bench.of("step")) == len(MODULES) * 2 * 10
