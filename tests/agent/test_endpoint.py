import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.chat_server import KEY, Raw, Say
from loopfuse.agent import Agent, Endpoint
from loopfuse.agent.reply import Reply
from loopfuse.guards import RateLimiter


def refuse(status, message="No.", **headers):
    return Raw(status, {"error": {"message": message}}, headers)


def event(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def now() -> str:
    return "noon"


@pytest.fixture
def waits(monkeypatch):
    waited, sleep = [], asyncio.sleep

    async def note(seconds):
        waited.extend([seconds] if seconds else [])
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", note)
    return waited


@pytest.mark.parametrize(
    "fault",
    [
        refuse(429),
        refuse(503),
        Say("Half an ans", then="drop"),
        Raw(200, [event(content="Half an ans")]),
        Raw(200, [event(content="Half"), {"error": {"message": "Overloaded"}}]),
        Raw(200, ["{not json"]),
    ],
)
def test_a_passing_fault_is_retried(scripted, fault):
    agent, server = scripted([fault, "Whole."])
    result = agent.run("Hi.")
    assert (result.status, result.answer, len(server.requests)) == ("done", "Whole.", 2)


def test_retries_back_off_and_are_not_multiplied_by_the_clients(scripted, waits):
    agent, server = scripted([refuse(500, "Boom")], endpoint={"backoff": 1})
    result = agent.run("Hi.")
    assert (result.status, len(server.requests)) == ("failed", 3)
    assert 0.75 <= waits[0] <= 1 < waits[1] <= 2
    assert "500" in result.error
    assert "Boom" in result.answer


def test_retry_after_is_obeyed_unless_it_is_too_long(scripted, waits):
    script = [refuse(429, **{"Retry-After": wait}) for wait in ("7", "86400")] + ["Hi."]
    agent, server = scripted(script, endpoint={"fallbacks": ["spare"]})
    assert agent.run("Hi.").status == "done"
    assert waits == [7]
    assert [request["model"] for request in server.requests] == ["small", "small", "spare"]


def test_a_fallback_takes_over_for_the_rest_of_the_run(scripted):
    script = [refuse(503)] * 3 + [Say(calls=[("now", {})]), "Noon."]
    agent, server = scripted(script, [now], endpoint={"fallbacks": ["spare"]})
    assert list(agent.run("Time?").usage.by_model) == ["spare"]
    assert [request["model"] for request in server.requests] == ["small"] * 3 + ["spare"] * 2


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (refuse(401, f"Wrong key {KEY}"), "refused the API key"),
        (refuse(404), "has no model 'small'"),
        (refuse(400, f"ModelClient one\nline two {KEY}"), "ModelClient one line two"),
    ],
)
def test_a_lasting_fault_is_one_line_and_the_work_is_returned(scripted, fault, said):
    script = [Say("Checking the clock.", [("now", {})]), fault]
    agent, server = scripted(script, [now], endpoint={"fallbacks": ["spare"]})
    result = agent.run("Time?")
    assert (result.status, result.steps, len(server.requests)) == ("failed", 1, 2)
    assert said in result.error
    assert "\n" not in result.error
    assert KEY not in result.error + repr(agent.endpoint)
    assert result.answer.startswith("Checking the clock.")
    assert result.messages[-1]["content"] == "noon"


@pytest.mark.parametrize(("key", "said"), [(None, "OPENAI_API_KEY"), ("key\n", "line break")])
def test_without_a_usable_key_nothing_is_sent(serve, detector, key, said):
    server = serve(["Hi."])
    result = Agent("small", endpoint=Endpoint(server.url, key), detector=detector).run("Hi.")
    assert (result.status, server.requests) == ("failed", [])
    assert said in result.answer


def test_an_address_without_a_scheme_is_explained(serve, detector):
    endpoint = Endpoint(serve(["Hi."]).url.removeprefix("http://"), KEY)
    assert "must look like" in Agent("m", endpoint=endpoint, detector=detector).run("Hi.").error


def test_the_limiter_counts_every_attempt(scripted):
    limiter = RateLimiter(per_day=2)
    agent, server = scripted([refuse(500)], endpoint={"limiter": limiter, "retries": 5})
    assert "rate limiter" in agent.run("Hi.").error
    assert len(server.requests) == 2


def test_the_limiter_is_waited_for_until_the_time_is_up(scripted):
    limiter = RateLimiter(per_minute=1)
    limiter.acquire("")
    config = {"budget": {"seconds": 0.2}}
    agent, server = scripted(["Hi."], endpoint={"limiter": limiter}, config=config)
    result = agent.run("Hi.")
    assert (result.verdict.kind, result.steps, server.requests) == ("budget", 0, [])


def test_options_are_sent_and_missing_usage_is_estimated(scripted):
    agent, server = scripted([Say("Hi.", usage=None)], endpoint={"options": {"temperature": 0}})
    usage = agent.run("Hi.").usage
    assert server.requests[0]["temperature"] == 0
    assert "tools" not in server.requests[0]
    assert usage.estimated
    assert usage.tokens > 0


def test_calls_without_an_index_and_what_must_be_sent_back(scripted):
    signed = {"google": {"thought_signature": "abc"}}
    calls = [{"id": id, "function": {"name": "now", "arguments": "{}"}} for id in "ab"]
    calls[0]["extra_content"] = signed
    events = [event(reasoning_content="Hm."), event("stop", tool_calls=calls)]
    agent, server = scripted([Raw(200, events), "Noon."], [now])
    assert agent.run("Time?").status == "done"
    reply = server.requests[1]["messages"][1]
    assert [call["id"] for call in reply["tool_calls"]] == ["a", "b"]
    assert (reply["tool_calls"][0]["extra_content"], reply["reasoning_content"]) == (signed, "Hm.")


@given(st.lists(st.dictionaries(st.text(), st.text()), max_size=3), st.integers(1, 9))
def test_interleaved_pieces_of_calls_are_put_together(arguments, size):
    reply, texts = Reply("small", 0), list(map(json.dumps, arguments))
    for at in range(0, max(map(len, texts), default=0), size):
        for index, text in enumerate(texts):
            function = {"name": "f", "arguments": text[at : at + size]}
            reply.add(event(tool_calls=[{"index": index, "function": function}]))
    assert [call.arguments for call in reply.step().calls] == arguments
    assert len({call.id for call in reply.calls}) == len(arguments)
