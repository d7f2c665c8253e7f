"""OpenTelemetry GenAI attributes, and the variant with ``gen_ai.output`` that any-agent writes."""

from loopfuse._values import Fields, fields, first, items, parsed
from loopfuse.errors import InputError
from loopfuse.transcripts.blocks import new_call, read_content
from loopfuse.transcripts.formats.spans import ModelRequest, tool_span
from loopfuse.transcripts.model import CallPart, Message, merged_reply
from loopfuse.transcripts.parse import parse_messages

_CHATS = ("chat", "generate_content", "text_completion", "call_llm")


def read(span: Fields, is_full: bool) -> ModelRequest | CallPart | None:
    operation = span.get("gen_ai.operation.name")
    if operation == "execute_tool":
        arguments = first(span, "gen_ai.tool.call.arguments", "gen_ai.tool.args")
        output = first(span, "gen_ai.tool.call.result", "gen_ai.output")
        name, call_id = span.get("gen_ai.tool.name"), span.get("gen_ai.tool.call.id")
        return tool_span(name, arguments, call_id, output)
    if operation not in _CHATS and (operation or "gen_ai.output.messages" not in span):
        return None
    usage = {
        "input_tokens": first(span, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "output_tokens": first(
            span, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"
        ),
        "cache_read_tokens": span.get("gen_ai.usage.cache_read.input_tokens"),
        "cache_write_tokens": span.get("gen_ai.usage.cache_creation.input_tokens"),
    }
    # Each output message is one choice, and an agent goes on with the first.
    outputs = _messages(span, "gen_ai.output.messages")[:1] or _plain_output(span)
    model = first(span, "gen_ai.response.model", "gen_ai.request.model")
    reply = merged_reply(outputs, usage, model, span.get("gen_ai.response.id"))
    is_cut = is_full and "gen_ai.input.messages" not in span
    inputs = None if is_cut else _messages(span, "gen_ai.input.messages")
    return ModelRequest(inputs, reply if outputs else None)


def _messages(span: Fields, key: str) -> list[Message]:
    messages = parsed(span.get(key) or [])
    if not isinstance(messages, list):
        raise InputError(f"{key} is not a JSON list; the exporter may have cut it short")
    return parse_messages(messages)


def _plain_output(span: Fields) -> list[Message]:
    if "gen_ai.output" not in span:
        return []
    output = span["gen_ai.output"]
    made = [fields(item) for item in items(parsed(output)) if "tool.name" in fields(item)]
    reply = Message(
        "reply", calls=[new_call(c["tool.name"], c.get("tool.args"), None) for c in made]
    )
    if not made:
        read_content(reply, output)
    return [reply]
