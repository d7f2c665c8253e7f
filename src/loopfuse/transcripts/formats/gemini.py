"""Gemini contents: parts, in camel or snake case, whose calls may have no ids."""

from loopfuse._values import Fields, as_text, fields, first, items, name_of
from loopfuse.transcripts.blocks import binary, new_call, opaque, read_content
from loopfuse.transcripts.media import kind_of_type
from loopfuse.transcripts.model import Message, ResultPart, new_message

#: A part with no other keys than these says nothing.
_METADATA = {"text", "thought", "thoughtSignature", "thought_signature", "part_metadata"}
_FAILED = ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")


def read(source: Fields) -> Message | None:
    candidates = items(source.get("candidates"))
    content = fields(fields(candidates[0]).get("content")) if candidates else source
    is_response = "candidates" in source  # It has none if the prompt was blocked.
    if not is_response and ("parts" not in content or "kind" in content):
        return None
    message = new_message("model" if is_response else content.get("role") or "user")
    if message is None:
        return None
    parts = content.get("parts")
    for part in parts if isinstance(parts, list | tuple) else [parts]:
        _read_part(message, part)
    message.id = name_of(first(source, "responseId", "response_id"))
    message.usage = first(source, "usageMetadata", "usage_metadata", "usage")
    message.model = name_of(first(source, "modelVersion", "model_version", "model"))
    return message


def _read_part(message: Message, raw: object) -> None:
    part = fields(raw)
    if made := fields(first(part, "functionCall", "function_call", "toolCall", "tool_call")):
        name = first(made, "name", "toolName", "tool_name", "toolType", "tool_type")
        message.calls.append(
            new_call(getattr(name, "value", name), made.get("args"), made.get("id"))
        )
    elif answer := fields(
        first(part, "functionResponse", "function_response", "toolResponse", "tool_response")
    ):
        message.results.append(_read_result(answer))
    elif code := fields(first(part, "executableCode", "executable_code")):
        message.calls.append(new_call("code_execution", {"code": code.get("code")}, None))
    elif ran := fields(first(part, "codeExecutionResult", "code_execution_result")):
        failed = ran.get("outcome") in _FAILED or None
        message.results.append(ResultPart(ran.get("output") or "", None, "code_execution", failed))
    elif media := _media(part):
        message.texts.append(media)
    elif not part or "type" in part:  # Bare text, or the typed parts of OpenTelemetry.
        read_content(message, raw)
    elif text := part.get("text"):
        (message.thoughts if part.get("thought") else message.texts).append(as_text(text))
    elif any(value is not None for key, value in part.items() if key not in _METADATA):
        message.texts.append(opaque(raw))


def _media(part: Fields) -> str | None:
    blob = fields(first(part, "inlineData", "inline_data", "fileData", "file_data"))
    if not blob:
        return None
    kind = kind_of_type(as_text(first(blob, "mimeType", "mime_type")))
    return binary(kind, first(blob, "data", "fileUri", "file_uri"))


def _read_result(answer: Fields) -> ResultPart:
    value = answer.get("response")
    keys = fields(value)
    # A response must be an object, so plain output comes wrapped in one of these keys.
    if len(keys) == 1 and next(iter(keys)) in ("output", "result", "content", "error"):
        value = next(iter(keys.values()))
    if media := [text for part in items(answer.get("parts")) if (text := _media(fields(part)))]:
        value = "\n".join([as_text(value), *media] if value else media)
    failed = True if keys.get("error") else None
    call_id, name = name_of(answer.get("id")), name_of(answer.get("name"))
    return ResultPart("" if value is None else value, call_id, name, failed)
