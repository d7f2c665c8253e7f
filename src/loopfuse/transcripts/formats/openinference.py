"""OpenInference attributes, whose lists are flattened into keys with indexes."""

from typing import Any

from loopfuse._values import Fields, first
from loopfuse.transcripts.formats.spans import ModelRequest, tool_span
from loopfuse.transcripts.model import CallPart, merged_reply
from loopfuse.transcripts.parse import parse_messages


def read(span: Fields) -> ModelRequest | CallPart | None:
    kind = str(span.get("openinference.span.kind")).upper()
    if kind == "TOOL":
        name, call_id = span.get("tool.name"), first(span, "tool.id", "tool_call.id")
        return tool_span(name, span.get("input.value"), call_id, span.get("output.value"))
    if kind != "LLM":
        return None
    usage = {
        "input_tokens": span.get("llm.token_count.prompt"),
        "output_tokens": span.get("llm.token_count.completion"),
        "cache_read_tokens": span.get("llm.token_count.prompt_details.cache_read"),
        "cache_write_tokens": span.get("llm.token_count.prompt_details.cache_write"),
    }
    inputs = parse_messages(_message(m, "user") for m in _listed(span, "llm.input_messages."))
    outputs = parse_messages(
        _message(m, "assistant") for m in _listed(span, "llm.output_messages.")
    )
    reply = merged_reply(outputs, usage, span.get("llm.model_name"), None)
    return ModelRequest(inputs, reply if outputs else None)


def _listed(source: Fields, prefix: str) -> list[dict[str, Any]]:
    """The members of the list under a prefix, each with the rest of its keys."""
    members: dict[int, dict[str, Any]] = {}
    for key, value in source.items():
        if key.startswith(prefix):
            index, _, rest = key[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 10:
                members.setdefault(int(index), {})[rest] = value
    return [members[index] for index in sorted(members)]


def _message(source: Fields, role: str) -> Fields:
    """One message in the form of OpenAI chat."""
    calls = [
        {
            "id": made.get("tool_call.id"),
            "name": made.get("tool_call.function.name"),
            "arguments": made.get("tool_call.function.arguments"),
        }
        for made in _listed(source, "message.tool_calls.")
    ]
    blocks = [
        {
            "type": block.get("message_content.type") or "text",
            "text": block.get("message_content.text") or "",
            "url": block.get("message_content.image.image.url"),
        }
        for block in _listed(source, "message.contents.")
    ]
    call_id = source.get("message.tool_call_id")
    return {
        # Anthropic's results are traced under the role of the user.
        "role": "tool" if call_id else source.get("message.role") or role,
        "content": source.get("message.content") or blocks or None,
        "tool_calls": calls,
        "tool_call_id": call_id,
        "name": source.get("message.name"),
    }
