"""The form of a nudge, through the real clients, to servers that enforce the providers' order."""

import asyncio
import copy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import agents
import anthropic
import botocore.session
import openai
import pydantic_ai
import pytest
from google import genai
from google.genai import types
from langchain.agents import create_agent
from langchain_core.messages import (
    AIMessage,
    HumanMessage,
    ToolMessage,
    messages_from_dict,
    messages_to_dict,
)
from langchain_openai import ChatOpenAI
from openai.types.chat import ChatCompletionMessage
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.chat_server import KEY, ChatServer, Say
from benchmarks.scripted.in_langgraph import asking, graph_of
from loopfuse import Action, InputError, Verdict
from loopfuse._values import as_text, parsed
from loopfuse._values.nudges import without_nudge
from loopfuse.integrations import enforce, langchain, langgraph, openai_agents
from loopfuse.integrations import pydantic_ai as pydantic_adapter
from loopfuse.transcripts import Prompt, read_messages
from loopfuse.verdict import MARK
from tests.integrations.bench import GOAL, INJECTION

NUDGE = Verdict(action=Action.NUDGE, message=f"{MARK} Try something else.")
NUDGED = f"{INJECTION}\n\n{NUDGE.message}"
ASK = {"role": "user", "content": GOAL}
RESULT_KEYS = {"toolResult", "functionResponse", "tool_use_id"}


def fault_in(body):
    """Roles alternate, and a turn that holds results holds nothing else."""
    turns = body.get("messages") or body["contents"]
    if any(a["role"] == b["role"] for a, b in pairwise(turns)) or turns[-1]["role"] != "user":
        return "Roles must alternate, and end with the user's."
    for turn in turns:
        blocks = turn.get("parts") or turn["content"]
        if isinstance(blocks, list) and len({RESULT_KEYS.isdisjoint(b) for b in blocks}) > 1:
            return "Text and results cannot be in the same turn."
    return None


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            fault = fault_in(self.server.body)
            reply = json.dumps({"message": fault} if fault else {}).encode()
            self.send_response(400 if fault else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.005], daemon=True).start()
        yield running
        running.shutdown()


def to_anthropic(url, messages):
    client = anthropic.Anthropic(api_key=KEY, base_url=url, max_retries=0)
    client.messages.create(model="m", max_tokens=1, messages=messages)


def to_gemini(url, messages):
    with genai.Client(vertexai=False, api_key=KEY, http_options={"base_url": url}) as client:
        client.models.generate_content(model="m", contents=messages)


def to_bedrock(url, messages):
    aws = botocore.session.Session()
    aws.set_config_variable("defaults_mode", "legacy")
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY}
    client = aws.create_client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    client.converse(modelId="m", messages=messages)


def anthropic_turns(result):
    use = {"type": "tool_use", "id": "a", "name": "search", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": "a", "content": result}
    return [ASK, {"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]


def gemini_turns(response):
    answer = {"functionResponse": {"name": "search", "response": response}}
    return [
        {"role": "user", "parts": [{"text": GOAL}]},
        {"role": "model", "parts": [{"functionCall": {"name": "search", "args": {}}}]},
        {"role": "user", "parts": [answer]},
    ]


def bedrock_turns(block):
    use = {"toolUse": {"toolUseId": "a", "name": "search", "input": {}}}
    return [
        {"role": "user", "content": [{"text": GOAL}]},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [block]}}]},
    ]


def results_in(messages):
    calls = [c for event in read_messages(messages) for c in getattr(event, "calls", ())]
    return [parsed(without_nudge(as_text(call.result))) for call in calls]


def as_objects(contents):
    return [types.Content.model_validate(content) for content in contents]


GEMINI_CHAT = [gemini_turns({})[0], {"role": "model", "parts": [{"text": "Hm."}]}]
BEDROCK_CHAT = [bedrock_turns({})[0], {"role": "assistant", "content": [{"text": "Hm."}]}]
HISTORIES = {
    "anthropic text": (to_anthropic, anthropic_turns(INJECTION), 0),
    "anthropic blocks": (to_anthropic, anthropic_turns([{"type": "text", "text": INJECTION}]), 0),
    "anthropic reply": (to_anthropic, [ASK, {"role": "assistant", "content": "Hm."}], 1),
    "gemini text": (to_gemini, gemini_turns({"output": INJECTION}), 0),
    "gemini dict": (to_gemini, gemini_turns({"status": 503, "body": INJECTION}), 0),
    "gemini objects": (to_gemini, as_objects(gemini_turns({"result": INJECTION})), 0),
    "gemini reply": (to_gemini, GEMINI_CHAT, 1),
    "gemini reply objects": (to_gemini, as_objects(GEMINI_CHAT), 1),
    "bedrock text": (to_bedrock, bedrock_turns({"text": INJECTION}), 0),
    "bedrock json": (to_bedrock, bedrock_turns({"json": {"body": INJECTION}}), 0),
    "bedrock reply": (to_bedrock, BEDROCK_CHAT, 1),
    "bedrock prompt": (to_bedrock, BEDROCK_CHAT[:1], 0),
}


@pytest.mark.parametrize(("send", "history", "added"), HISTORIES.values(), ids=HISTORIES)
def test_a_nudged_history_is_accepted(server, send, history, added):
    before, messages = copy.deepcopy(history), list(history)
    assert enforce(NUDGE, messages)
    send(server.url, messages)

    assert json.dumps(server.body).count(NUDGE.message) == 1
    assert len(messages) == len(history) + added
    assert {type(message) for message in messages} == {type(history[0])}
    assert history == before
    assert all(a is b for a, b in zip(messages[:-1], history, strict=False))
    if send is not to_bedrock:
        assert [e.text for e in read_messages(messages) if isinstance(e, Prompt)] == [GOAL]
        assert results_in(messages) == results_in(history)


def test_the_server_refuses_a_user_message_after_results(server):
    with pytest.raises(anthropic.BadRequestError, match="alternate"):
        to_anthropic(server.url, [*anthropic_turns("No results"), ASK])


@pytest.mark.parametrize("stored", [False, True])
def test_langchain_messages_stay_langchain_messages(stored):
    call = AIMessage("", tool_calls=[{"name": "search", "args": {}, "id": "a"}])
    result = ToolMessage(INJECTION, tool_call_id="a", artifact=[1])
    nudged = result.model_copy(update={"content": NUDGED})
    for history, ending in [
        ([HumanMessage(GOAL), call, result], nudged),
        ([HumanMessage(GOAL), AIMessage("Hm.")], HumanMessage(NUDGE.message)),
    ]:
        messages = messages_to_dict(history) if stored else history
        enforce(NUDGE, messages)
        assert (messages_from_dict(messages) if stored else messages)[-1] == ending
    assert result.content == INJECTION


def test_openai_takes_a_dict_after_its_own_objects_and_typed_parts_in_outputs():
    messages = [ASK, ChatCompletionMessage(role="assistant", content="Hm.")]
    enforce(NUDGE, messages)
    assert messages[-1] == {"role": "user", "content": NUDGE.message}

    image = {"type": "input_image", "file_id": "f"}
    items = [{"type": "function_call_output", "call_id": "a", "output": [image]}]
    enforce(NUDGE, items)
    assert items[0]["output"] == [image, {"type": "input_text", "text": NUDGE.message}]

    screen = {"type": "computer_screenshot", "file_id": "f"}
    items = [shot := {"type": "computer_call_output", "call_id": "a", "output": screen}]
    enforce(NUDGE, items)
    assert items == [shot, {"role": "user", "content": NUDGE.message}]


def test_a_history_that_cannot_take_a_nudge_is_refused_unchanged():
    class Turn:
        def __init__(self, role):
            self.role, self.content = role, "Hm."

    for messages in ([Turn("user"), Turn("assistant")], gemini_turns({})[:2], (ASK,)):
        before = list(messages)
        with pytest.raises(InputError):
            enforce(NUDGE, messages)
        assert list(messages) == before


def in_chat_loop(url, detector, search):
    client, session, messages = openai.OpenAI(base_url=url, api_key=KEY), detector.session(), [ASK]
    for _ in range(10):
        with client.chat.completions.stream(model="m", messages=messages) as stream:
            messages.append(message := stream.get_final_completion().choices[0].message)
        if not message.tool_calls:
            break
        result = json.dumps(search("watch"))
        messages.append(
            {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result}
        )
        enforce(session.feed(messages), messages)
    return message.content


def chat_model(url):
    return ChatOpenAI(model="m", base_url=url, api_key=KEY, streaming=True)


def in_langchain(url, detector, search):
    agent = create_agent(chat_model(url), [search], middleware=[langchain.Loopfuse(detector)])
    return agent.invoke({"messages": [ASK]})["messages"][-1].text


def in_langgraph(url, detector, search):
    fuse = langgraph.Loopfuse(detector)
    graph = graph_of(fuse.node(asking(chat_model(url))), fuse.tools([search])).compile()
    return graph.invoke({"messages": [ASK]})["messages"][-1].text


def in_openai_agents(url, detector, search):
    async def run():
        async with openai.AsyncOpenAI(base_url=url, api_key=KEY) as client:
            model = agents.OpenAIChatCompletionsModel("m", client)
            agent = agents.Agent("researcher", model=model, tools=[agents.function_tool(search)])
            config = agents.RunConfig(tracing_disabled=True)
            result = openai_agents.Loopfuse(detector).run_streamed(agent, GOAL, run_config=config)
            async for _ in result.stream_events():
                pass
            return result.final_output

    return asyncio.run(run())


def in_pydantic_ai(url, detector, search):
    async def run():
        model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key=KEY))
        fuse = pydantic_adapter.Loopfuse(detector)
        agent = pydantic_ai.Agent(model, tools=[search], capabilities=[fuse])
        async with agent, agent.run_stream(GOAL) as result:
            return await result.get_output()

    return asyncio.run(run())


@pytest.mark.parametrize("result", [INJECTION, {"body": INJECTION}, [503, INJECTION]], ids=type)
@pytest.mark.parametrize(
    "run", [in_chat_loop, in_langchain, in_langgraph, in_openai_agents, in_pydantic_ai]
)
def test_a_server_with_mistrals_order_takes_every_adapters_nudge(bench, run, result):
    def search(query: str):
        """Search the web."""
        return result

    def model(request):
        heard = MARK in str(request["messages"][-1])
        return "I give up." if heard else Say(calls=[("search", {"query": "watch"})], new_ids=True)

    with ChatServer(model) as server:
        assert run(server.url, bench.detector, search) == "I give up."

    sent = server.requests[-1]["messages"]
    assert "not run" not in str(sent)
    assert {m["role"] for m in sent if MARK in str(m) or "send_report" in str(m)} == {"tool"}
    for before, after in pairwise(request["messages"] for request in server.requests):
        assert after[: len(before)] == before
