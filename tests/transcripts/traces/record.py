"""Record the traces in this folder: a loop of 37 steps on each real client, with a mock server.

Needs openinference-instrumentation-openai, -anthropic and -langchain. The SDK has its default
limits, and there is no root span or session id.
"""

import gzip
from itertools import count
from pathlib import Path

import anthropic
import httpx2
import openai
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from openinference.instrumentation.anthropic import AnthropicInstrumentor
from openinference.instrumentation.langchain import LangChainInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

IDS = (f"c{n}" for n in count())
CALL = {"name": "search", "arguments": '{"q": "a"}'}
USAGE = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}


def answer(request):
    body = {"id": next(IDS), "model": "gpt-4o", "usage": USAGE}
    if request.url.path.endswith("completions"):
        calls = [{"id": next(IDS), "type": "function", "function": CALL}]
        body["choices"] = [{"index": 0, "message": {"role": "assistant", "tool_calls": calls}}]
        body["usage"] = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
    elif request.url.path.endswith("responses"):
        call = {"type": "function_call", "call_id": next(IDS), **CALL}
        body |= {"object": "response", "output": [call]}
    else:
        call = {"type": "tool_use", "id": next(IDS), "name": "search", "input": {"q": "a"}}
        body |= {"type": "message", "role": "assistant", "model": "claude", "content": [call]}
    return httpx2.Response(200, json=body)


def client(kind):
    return kind(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(answer)))


def chat(messages):
    completion = client(openai.OpenAI).chat.completions.create(model="gpt-4o", messages=messages)
    reply = completion.choices[0].message
    return [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "none"}]


def responses(messages):
    [call] = client(openai.OpenAI).responses.create(model="gpt-4o", input=messages).output
    return [call, {"type": "function_call_output", "call_id": call.call_id, "output": "none"}]


def claude(messages):
    create = client(anthropic.Anthropic).messages.create
    [call] = create(model="claude", max_tokens=9, messages=messages).content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "none"}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


def langchain(messages):
    call = {"id": next(IDS), "name": "search", "args": {"q": "a"}}
    model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=[call])]))
    return [model.invoke(messages), ToolMessage("none", tool_call_id=call["id"])]


if __name__ == "__main__":
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for instrumentor in (OpenAIInstrumentor, AnthropicInstrumentor, LangChainInstrumentor):
        instrumentor().instrument(tracer_provider=provider)
    steps = {"chat": chat, "responses": responses, "anthropic": claude, "langchain": langchain}
    for name, step in steps.items():
        history = [{"role": "user", "content": "go"}]
        for _ in range(37):
            history += step(history)
        lines = "".join(span.to_json(indent=None) + "\n" for span in exporter.get_finished_spans())
        Path(__file__).with_name(f"{name}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
        exporter.clear()
