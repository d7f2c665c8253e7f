"""OpenInference attributes, whose lists are flattened into keys with indexes."""

from typing import Any

from loopfuse._values import Fields, fields, first, items, name_of, parsed
from loopfuse.errors import InputError
from loopfuse.transcripts.blocks import binary
from loopfuse.transcripts.formats.spans import ModelRequest, tool_span
from loopfuse.transcripts.model import CallPart, Message, merged_reply
from loopfuse.transcripts.parse import parse_messages

_INPUTS, _OUTPUTS = "llm.input_messages.", "llm.output_messages."
#: What stands in place of content that the instrumentation was told to hide, or of a large image.
_REDACTED = "__REDACTED__"
_REDACTED_IMAGE = binary("image", _REDACTED)


def read(span: Fields, is_full: bool) -> ModelRequest | CallPart | None:
    """The JSON of the request and response is preferred, since the flat lists may be partial."""
    kind = str(span.get("openinference.span.kind", "")).strip().upper()
    if kind == "TOOL":
        name, call_id = span.get("tool.name"), first(span, "tool.id", "tool_call.id")
        arguments, output = (_shown(span.get(key)) for key in ("input.value", "output.value"))
        return tool_span(name, arguments, call_id, output)
    # A full span may have lost its kind too.
    if kind != "LLM" and (kind or not any(key.startswith((_INPUTS, _OUTPUTS)) for key in span)):
        return None
    flat_outputs = _flat_messages(span, _OUTPUTS, "assistant")
    outputs = _response(span) or flat_outputs
    if outputs is flat_outputs and not _is_whole(outputs, is_full):
        outputs = []
    # The outputs are set last, so if they have found room, so has the end of the inputs.
    is_cut = is_full and not flat_outputs
    inputs = _request(span) or (None if is_cut else _flat_messages(span, _INPUTS, "user"))
    for result in (result for message in inputs or () for result in message.results):
        result.value = _shown(result.value)
    if not outputs:
        return ModelRequest(inputs, None, name_of(span.get("llm.model_name")))
    usage = outputs[0].usage or {
        "input_tokens": span.get("llm.token_count.prompt"),
        "output_tokens": span.get("llm.token_count.completion"),
        "cache_read_tokens": span.get("llm.token_count.prompt_details.cache_read"),
        "cache_write_tokens": span.get("llm.token_count.prompt_details.cache_write"),
    }
    reply = merged_reply(outputs, usage, span.get("llm.model_name"), None)
    reply.texts = [text for text in reply.texts if text != _REDACTED]
    return ModelRequest(inputs, reply)


def _shown(value: object) -> object:
    is_hidden = isinstance(value, str) and (_REDACTED in value or _REDACTED_IMAGE in value)
    return None if is_hidden else value


def _is_whole(outputs: list[Message], is_full: bool) -> bool:
    """Whether a reply was neither hidden nor cut short by the limit on attributes."""
    texts = [text for message in outputs for text in message.texts]
    arguments = [call.arguments for message in outputs for call in message.calls]
    if _REDACTED in arguments or (_REDACTED in texts and not arguments):
        return False
    return not is_full or (bool(texts or arguments) and None not in arguments)


def _request(span: Fields) -> list[Message]:
    listed = items(first(fields(parsed(span.get("input.value"))), "messages", "input", "contents"))
    is_batch = listed and isinstance(listed[0], list)  # LangChain has a list for each prompt.
    return _parse_if_known(listed[0] if is_batch else listed)


def _response(span: Fields) -> list[Message]:
    response = fields(parsed(span.get("output.value")))
    for generations in items(response.get("generations"))[:1]:  # This is LangChain's wrapper.
        response = fields(fields(next(iter(items(generations)), None)).get("message"))
    found = _parse_if_known([response])
    return [
        message for message in found if message.role == "reply" and (message.texts or message.calls)
    ]


def _parse_if_known(sources: list[Any]) -> list[Message]:
    """Each instrumentation writes its own library's values, which may be in any form."""
    try:
        return parse_messages(sources)
    except InputError:
        return []


def _flat_messages(span: Fields, prefix: str, role: str) -> list[Message]:
    return parse_messages(_message(member, role) for member in _listed(span, prefix))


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
        if block.get("message_content.type") != "tool_use"  # This repeats a call.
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
