import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, repeat

import pytest

from benchmarks.chat_server import Say
from loopfuse import ConfigError, InputError
from loopfuse.agent import Agent, Memory
from loopfuse.transcripts import read_messages

CITIES = ["Oslo", "Lima", "Seoul", "Cairo", "Perth", "Quito", "Lyon", "Osaka"]


def weather(city: str) -> str:
    return f"{city}: {sum(map(ord, city)) % 30} degrees, wind from {city[::-1]}"


def look_up(city, **more):
    return Say(f"Now {city}.", [("weather", {"city": city})], **more)


def test_an_agent_uses_a_tool_and_answers(scripted):
    script = [look_up("Oslo", usage=(1000, 100)), Say("Cold.", usage=(2000, 10))]
    agent, server = scripted(script, [weather], model="gpt-4o-mini", system="Be brief.")
    result = agent.run("Weather in Oslo?")

    assert (result.status, result.answer, result.steps, result.error) == ("done", "Cold.", 2, None)
    assert result.usage.by_model["gpt-4o-mini"].tokens == result.usage.tokens == 3110
    assert result.usage.cost == pytest.approx((3000 * 0.15 + 110 * 0.6) / 1e6)
    assert not result.usage.estimated
    sent = server.requests[1]["messages"]
    assert [message["role"] for message in sent] == ["system", "user", "assistant", "tool"]
    assert sent[-1]["content"] == weather("Oslo")
    assert read_messages(result.messages)[1].calls[0].result == weather("Oslo")


def test_each_step_is_judged_once_with_the_models_words(scripted):
    both = Say("Two at once.", [("weather", {"city": "Lima"}), ("weather", {"city": "Lyon"})])
    agent, _ = scripted([both, look_up("Oslo"), look_up("Oslo"), "Done."], [weather])
    steps = []
    agent.detector.subscribe(lambda event: event.type == "step" and steps.append(event.step))
    agent.run("Weather?")
    assert [(step.text, len(step.calls)) for step in steps] == [
        ("Two at once.", 2),
        ("Now Oslo.", 1),
        ("Now Oslo.", 1),
        ("Done.", 0),
    ]


def test_runs_go_on_at_once_and_sync_works_inside_an_event_loop(scripted):
    agent, _ = scripted(lambda request: request["messages"][0]["content"].upper())

    async def main():
        return [*await asyncio.gather(agent.arun("one"), agent.arun("two")), agent.run("three")]

    assert [result.answer for result in asyncio.run(main())] == ["ONE", "TWO", "THREE"]


@pytest.mark.parametrize("is_async", [False, True])
def test_until_keeps_prompting(scripted, is_async):
    async def finished(answer):
        return "42" in answer

    agent, server = scripted(["Let me think.", "It is 42."])
    result = agent.run("The answer?", until=finished if is_async else lambda text: "42" in text)
    assert (result.status, result.answer, result.steps) == ("done", "It is 42.", 2)
    assert "not finished" in server.requests[1]["messages"][-1]["content"]


def test_a_model_that_says_nothing_is_stopped_and_the_answer_says_so(scripted):
    agent, server = scripted([""])
    result = agent.run("Hello?")
    assert result.status == "stopped"
    assert result.answer == result.verdict.message != ""
    assert len(server.requests) < 15


def test_a_reply_that_hit_the_length_limit_is_not_done(scripted):
    agent, _ = scripted([Say("The first of ten reasons is", finish="length")])
    result = agent.run("Ten reasons, please.")
    assert result.status == "failed"
    assert result.answer.startswith("The first of ten")
    assert "length" in result.error


@pytest.mark.parametrize(
    ("budget", "requests"), [({"steps": 3}, 3), ({"tokens": 2000}, 2), ({"cost": 0.003}, 3)]
)
def test_a_spent_budget_makes_no_further_request(scripted, budget, requests):
    config = {"budget": budget, "prices": {"small": {"input": 1, "output": 1}}}
    script = [look_up(city, usage=(1000, 10)) for city in CITIES]
    agent, server = scripted(script, [weather], config=config)
    result = agent.run("Weather everywhere?")
    assert (result.status, result.verdict.kind) == ("stopped", "budget")
    assert len(server.requests) == requests
    assert result.answer.endswith(result.verdict.message)


def test_an_answer_on_the_last_step_counts(scripted):
    agent, _ = scripted([look_up("Oslo"), "Cold."], [weather], config={"budget": {"steps": 2}})
    assert agent.run("Weather?").status == "done"


def test_a_limit_on_calls_holds_within_one_reply(scripted):
    ran = []

    def pay(to: str) -> str:
        ran.append(to)
        return "paid"

    script = [Say(calls=[("pay", {"to": city}) for city in CITIES])]
    agent, server = scripted(script, [pay], config={"tools": {"pay": {"max_calls": 2}}})
    assert agent.run("Pay them.").verdict.kind == "budget"
    assert (ran, len(server.requests)) == (CITIES[:2], 1)


def test_the_time_budget_holds_during_a_slow_reply(scripted):
    scripted(["Ready."])[0].run("Load the client, which takes a while.")
    script = [Say("So far I know that", then="hang")]
    agent, server = scripted(script, config={"budget": {"seconds": 1}})
    result = agent.run("Take your time.")
    assert (result.status, result.verdict.kind, len(server.requests)) == ("stopped", "budget", 1)
    assert result.answer.startswith("So far I know that")
    assert result.usage.estimated


def test_the_time_budget_holds_during_a_slow_tool(scripted):
    never = threading.Event()

    def hang() -> None:
        never.wait()

    agent, _ = scripted([Say(calls=[("hang", {})])], [hang], config={"budget": {"seconds": 1}})
    result = agent.run("Wait.")
    never.set()
    assert (result.status, result.verdict.kind) == ("stopped", "budget")


def test_an_endless_chant_is_cut_off_and_asked_again(scripted):
    agent, server = scripted([Say(repeat("I am so sorry about that. ")), "Paris."])
    result = agent.run("The capital of France?")
    assert (result.status, result.answer, result.escapes) == ("done", "Paris.", ("rewind",))
    assert "sorry" not in str(server.requests[1])
    assert result.usage.estimated


def test_a_model_that_only_chants_never_gives_the_answer(scripted):
    agent, server = scripted([Say(repeat("I am so sorry about that. "))])
    result = agent.run("The capital of France?")
    assert (result.status, result.verdict.kind, len(server.requests)) == ("stopped", "chant", 3)
    assert result.answer == result.verdict.message


def test_a_cost_budget_without_a_price_is_one_clear_error(scripted):
    agent, server = scripted([look_up("Oslo")], [weather], config={"budget": {"cost": 1}})
    result = agent.run("Weather?")
    assert (result.status, len(server.requests)) == ("failed", 1)
    assert "price of 'small' is unknown" in result.error


def test_a_conversation_goes_on_in_one_memory_and_session(scripted):
    script = [look_up("Oslo", usage=(10, 1)), Say("Cold.", usage=(10, 1))] * 8
    agent, server = scripted(script, [weather], system="Be brief.")
    session, memory = agent.detector.session("chat"), Memory()
    results = [agent.run("And now?", session=session, memory=memory) for _ in range(8)]
    assert {(result.status, result.steps, result.escapes) for result in results} == {
        ("done", 2, ())
    }
    assert (session.steps, session.usage.tokens) == (16, 176)
    assert len(server.requests[-1]["messages"]) == 1 + 8 * 4 - 1


def test_requests_stay_within_the_context_budget_and_summaries_are_charged(scripted):
    def read(page: int) -> str:
        return " ".join(f"w{page * 7919 + n * 31:x}" for n in range(120))

    pages = count()

    def model(request):
        if request["model"] == "cheap":
            return "The pages hold codes."
        return Say(calls=[("read", {"page": n})]) if (n := next(pages)) < 14 else "Read."

    agent, server = scripted(model, [read], context_tokens=1200, summariser="cheap")
    result = agent.run("Read all pages.")
    assert (result.status, result.steps) == ("done", 15)
    assert set(result.usage.by_model) == {"small", "cheap"}
    assert max(len(str(request["messages"])) // 4 for request in server.requests) <= 1200
    assert "The pages hold codes." in str(server.requests[-1])


@pytest.fixture
def sigint_raises():
    """A process that is started with SIGINT ignored, as background jobs are, keeps ignoring it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_the_run(scripted, sigint_raises):
    def interrupt(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return Say("Thinking", then="hang")

    agent, server = scripted(interrupt)
    with pytest.raises(KeyboardInterrupt):
        agent.run("Think.")
    assert len(server.requests) == 1
    assert not [thread for thread in threading.enumerate() if "loopfuse-agent" in thread.name]


def test_wrong_use_is_refused(scripted):
    with pytest.raises(InputError, match="some text"):
        scripted(["Hi."])[0].run("  ")
    with pytest.raises(ConfigError, match="name of a model"):
        Agent("")


def test_many_runs_can_wait_for_tools_and_summaries_at_once(scripted):
    runs = 3
    together = threading.Barrier(runs, timeout=20)

    def read(page: int) -> str:
        if page < runs:
            together.wait()
        return " ".join(f"word{page}x{n}" for n in range(120))

    def model(request):
        if request["model"] == "cheap" or "Summary" in str(request):
            return "Done."
        return Say(calls=[("read", {"page": next(pages) if request["messages"][1:] else 0})])

    pages = count(runs)
    options = {"context_tokens": 800, "summariser": "cheap", "config": {"semantic": False}}
    agent, _ = scripted(model, [read], **options)

    async def many():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await asyncio.gather(*(agent.arun("Read it all.") for _ in range(runs)))

    assert [result.answer for result in asyncio.run(many())] == ["Done."] * runs
    assert not together.broken


@pytest.mark.parametrize("sync", [True, False])
def test_a_tool_that_raises_stop_iteration_has_failed(scripted, sync):
    def first() -> str:
        return next(iter([]))

    agent, server = scripted([Say(calls=[("first", {})]), "There is none."], [first])
    result = agent.run("Which is first?") if sync else asyncio.run(agent.arun("Which is first?"))
    assert result.answer == "There is none."
    assert "StopIteration" in server.requests[-1]["messages"][-1]["content"]


def test_a_memory_does_not_quietly_lift_the_context_budget(scripted):
    agent, _ = scripted(["Hello."], context_tokens=1000)
    with pytest.raises(ConfigError, match=r"Memory\(1000\)"):
        agent.run("Hi", memory=Memory())
