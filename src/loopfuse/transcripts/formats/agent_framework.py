"""Microsoft Agent Framework: a role with typed ``contents``, as objects or from ``to_dict``."""

from typing import Any

from loopfuse._values import Fields, as_text, fields, first, items, name_of
from loopfuse.transcripts.blocks import binary, new_call, opaque, result_value
from loopfuse.transcripts.media import kind_of_type
from loopfuse.transcripts.model import Message, ResultPart, new_message

_SILENT = ("function_approval_request", "function_approval_response")
_METADATA = {"raw_representation", "additional_properties", "annotations", "informational_only"}


def read(source: Fields) -> Message | None:
    message = new_message(source.get("role"))
    if message is None or not isinstance(source.get("contents"), list | tuple):
        return None
    message.id = name_of(source.get("message_id"))
    message.speaker = name_of(source.get("author_name"))
    for raw in source["contents"]:
        _read_content(message, raw)
    return message


def _read_content(message: Message, raw: object) -> None:
    content = fields(raw)
    kind = name_of(content.get("type")) or ""
    call_id = name_of(first(content, "call_id", "image_id"))
    if kind == "function_call" or kind.endswith("_tool_call"):
        name = first(content, "name", "tool_name") or kind.removesuffix("_tool_call")
        arguments = _value(first(content, "arguments", "inputs", "commands", "actions"))
        message.calls.append(new_call(name, arguments, call_id))
    elif kind == "function_result" or kind.endswith("_tool_result"):
        # "result" has only the text of "items", and none of their images.
        output = content.get("items") or first(content, "result", "outputs", "output", "screenshot")
        value = None if output is None else result_value(_value(output))
        message.results.append(
            ResultPart(value, call_id, error=bool(content.get("exception")) or None)
        )
    elif kind == "usage":
        counts = fields(content.get("usage_details"))
        message.usage = {
            "input_tokens": counts.get("input_token_count"),
            "output_tokens": counts.get("output_token_count"),
            "cache_read_tokens": counts.get("cache_read_input_token_count"),
            "cache_write_tokens": counts.get("cache_creation_input_token_count"),
        }
    elif kind not in _SILENT and (text := _text(raw)):
        (message.thoughts if kind == "text_reasoning" else message.texts).append(text)


def _value(value: Any) -> Any:
    """Nested contents as their text, and other values as they are."""
    members = items(value) or [value]
    if all({"type", "additional_properties"} <= fields(member).keys() for member in members):
        return "\n".join(map(_text, members))
    return value


def _text(raw: object) -> str:
    content = fields(raw)
    if content.get("type") in ("text", "text_reasoning"):
        return as_text(content.get("text") or "")
    if content.get("type") in ("data", "uri"):
        return binary(kind_of_type(as_text(content.get("media_type"))), content.get("uri"))
    return opaque({key: value for key, value in content.items() if key not in _METADATA} or raw)
