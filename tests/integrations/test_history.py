"""Loops written by hand, on the real clients with a mock transport."""

import json

import anthropic
import httpx2
import openai
import pytest

from benchmarks.scripted import MODEL, TOKENS_IN, TOKENS_OUT, Script, result_lines
from loopfuse import Action, InputError, LoopDetected, Verdict
from loopfuse.integrations import enforce, refusal
from tests.integrations.bench import (
    GOAL,
    PAGES,
    TOKENS,
    Bench,
    assert_paired,
    healthy,
    looping,
    looping_for,
    recovering,
)

USAGE = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
NUDGE = Verdict(action=Action.NUDGE, message="[loopfuse] Try something else.")


def outline(messages):
    """What was sent, in any of the three formats."""
    lines = []
    for message in messages:
        content = message.get("content")
        for part in content if isinstance(content, list) else [message]:
            if answered := part.get("tool_call_id") or part.get("tool_use_id"):
                lines += result_lines(answered, part["content"])
            elif "output" in part:
                lines += result_lines(part["call_id"], part["output"])
            elif "call_id" in part:
                lines.append(("call", part["call_id"]))
            elif calls := part.get("tool_calls") or [part] * (part.get("type") == "tool_use"):
                lines += [("call", call["id"]) for call in calls]
            else:
                lines.append((message["role"], part.get("text") or content))
    return lines


def client_of(sdk, script, render):
    def respond(request):
        body = json.loads(request.content)
        made = script.reply(lambda: outline(body.get("messages") or body["input"]))
        assert_paired(script.requests[-1])
        text, queries = (made, {}) if isinstance(made, str) else (None, made)
        reply = render(body, text, {n: {"query": query} for n, query in queries.items()})
        return httpx2.Response(
            200, json={"id": f"r{len(script.requests)}", "model": MODEL, **reply}
        )

    http = httpx2.Client(transport=httpx2.MockTransport(respond))
    return sdk(api_key="none", base_url="http://mock.invalid", http_client=http, max_retries=0)


def chat_loop(script, session, search):
    def render(body, text, calls):
        made = [
            {
                "id": n,
                "type": "function",
                "function": {"name": "search", "arguments": json.dumps(a)},
            }
            for n, a in calls.items()
        ]
        message = {"role": "assistant", "content": text, "tool_calls": made or None}
        usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT}
        return {"choices": [{"index": 0, "message": message}], "usage": usage}

    client, messages = client_of(openai.OpenAI, script, render), [{"role": "user", "content": GOAL}]
    while True:
        reply = client.chat.completions.create(model=MODEL, messages=messages)
        messages.append(message := reply.choices[0].message)
        for call in message.tool_calls or []:
            result = refusal(session, call) or search(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        verdict = session.feed(messages, usage=reply.usage, model=reply.model)
        if not message.tool_calls:
            return message.content
        enforce(verdict, messages)


def responses_loop(script, session, search):
    def render(body, text, calls):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        output = [
            {"type": "function_call", "call_id": n, "name": "search", "arguments": json.dumps(a)}
            for n, a in calls.items()
        ]
        said = {"type": "message", "id": "m", "role": "assistant", "content": content}
        return {"object": "response", "output": output or [said], "usage": USAGE}

    client, items = client_of(openai.OpenAI, script, render), [{"role": "user", "content": GOAL}]
    while True:
        reply = client.responses.create(model=MODEL, input=items)
        items += reply.output
        calls = [item for item in reply.output if item.type == "function_call"]
        for call in calls:
            result = refusal(session, call) or search(**json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )
        verdict = session.feed(items, usage=reply.usage, model=reply.model)
        if not calls:
            return reply.output_text
        enforce(verdict, items)


def anthropic_loop(script, session, search):
    def render(body, text, calls):
        roles = [message["role"] for message in body["messages"]]
        assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
        uses = [
            {"type": "tool_use", "id": n, "name": "search", "input": a} for n, a in calls.items()
        ]
        content = uses or [{"type": "text", "text": text}]
        return {"type": "message", "role": "assistant", "content": content, "usage": USAGE}

    client = client_of(anthropic.Anthropic, script, render)
    messages = [{"role": "user", "content": GOAL}]
    while True:
        reply = client.messages.create(model=MODEL, max_tokens=100, messages=messages)
        messages.append({"role": "assistant", "content": reply.content})
        results = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": refusal(session, call) or search(**call.input),
            }
            for call in reply.content
            if call.type == "tool_use"
        ]
        if results:
            messages.append({"role": "user", "content": results})
        verdict = session.feed(messages, usage=reply.usage, model=reply.model)
        if not results:
            return reply.content[0].text
        enforce(verdict, messages)


@pytest.fixture(params=[chat_loop, responses_loop, anthropic_loop])
def loop(request):
    return lambda bench, script: request.param(script, bench.detector.session(), bench.search)


def test_a_loop_is_nudged_blocked_and_stopped(bench, loop):
    script = Script(looping)
    with pytest.raises(LoopDetected) as caught:
        loop(bench, script)

    assert caught.value.verdict.step == len(script.requests) <= 6
    assert len(bench.searched) == [request.nudged for request in script.requests].index(True)
    assert len(bench.of("turn")) == 1


def test_an_agent_that_heeds_the_nudge_finishes(bench, loop):
    assert loop(bench, Script(recovering)) == "I could not find it."


def test_a_healthy_agent_is_seen_and_left_alone(bench, loop):
    assert loop(bench, Script(healthy)) == "It costs 249 dollars."
    assert bench.actions == ["continue"] * (len(PAGES) + 1)
    assert bench.events[-1].usage.tokens == len(bench.actions) * TOKENS


def test_watch_only_changes_nothing(loop):
    bench, script = Bench(watch_only=True), Script(looping_for(9))

    assert loop(bench, script) == "I give up."
    assert len(bench.searched) == 9
    assert not script.requests[-1].nudged
    assert "stop" in bench.actions


def test_a_nudge_is_not_put_between_a_call_and_its_result():
    call = {"type": "function_call", "call_id": "a", "name": "search", "arguments": "{}"}
    items = [{"role": "user", "content": GOAL}, call]
    with pytest.raises(InputError, match="add the results first"):
        enforce(NUDGE, items)
    assert items[-1] is call


def test_a_nudge_goes_into_outputs_whose_calls_the_server_keeps():
    items = [{"type": "function_call_output", "call_id": "a", "output": "No results"}]

    assert enforce(NUDGE, items)
    assert [item["output"] for item in items] == [f"No results\n\n{NUDGE.message}"]


def test_refusal_takes_only_calls(bench):
    with pytest.raises(InputError, match="one tool call"):
        refusal(bench.detector.session(), "search")
