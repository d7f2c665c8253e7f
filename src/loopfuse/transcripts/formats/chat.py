"""OpenAI chat and Anthropic messages: a role, with text or blocks."""

from loopfuse._values import Fields, fields, first, flag, items, name_of
from loopfuse.transcripts.blocks import binary, new_call, read_content, result_value
from loopfuse.transcripts.model import CallPart, Message, ResultPart, new_message

#: Keys whose text or list is not what a message says.
_METADATA = {
    *("role", "type", "id", "name", "model", "status", "phase", "timestamp", "created_at"),
    *("tool_call_id", "error", "finish_reason", "stop_reason", "annotations", "reasoning_details"),
    *("usage", "token_usage", "metadata", "extra", "extra_content", "provider_specific_fields"),
}
_UNREAD_CALLS = ("toolCalls", "tool_call", "functionCall", "toolInvocations")


def read(source: Fields) -> Message | None:
    if choices := items(source.get("choices")):
        envelope = {key: source.get(key) for key in ("id", "usage", "model")}
        source = {**fields(fields(choices[0]).get("message")), **envelope}
    message = new_message(source.get("role"))
    if message is None:
        return None
    message.speaker = name_of(source.get("name"))
    if message.role == "tool":
        message.results += _result_blocks(source) or [_read_result(source)]
    elif message.role != "other":
        read_content(message, source.get("content"))
    if message.role == "reply":
        _read_reply(message, source)
    if key := _unread_key(message, source):
        message.problem = f"it has {key[:40]!r}, which is in no known format"
    return message


def _unread_key(message: Message, source: Fields) -> str | None:
    """A key that holds the message's calls or content under a name that we do not know."""
    if message.calls or message.role == "other":
        return None
    if "content" in source or message.texts or message.thoughts:
        return next((key for key in _UNREAD_CALLS if source.get(key)), None)
    unknown = (key for key, value in source.items() if key not in _METADATA and _says(value))
    return next(map(str, unknown), None)


def _says(value: object) -> bool:
    """Whether a value is text or a list, or directly holds one."""
    return any(isinstance(each, str | list) and each for each in (value, *fields(value).values()))


def _result_blocks(source: Fields) -> list[ResultPart]:
    """The results of a tool message that has one block for each call, and no id of its own."""
    if source.get("tool_call_id") or not (blocks := items(source.get("content"))):
        return []
    if "type" not in fields(blocks[0]):
        return []
    holder = Message("tool")
    read_content(holder, blocks)
    return holder.results


def read_call(raw: object) -> CallPart:
    source = fields(raw)
    function = fields(first(source, "function", "custom")) or source
    arguments = first(function, "arguments", "args", "input")
    return new_call(function.get("name"), arguments, source.get("id"))


def _read_reply(message: Message, source: Fields) -> None:
    message.id = name_of(source.get("id"))
    message.usage = first(source, "usage", "token_usage")
    message.model = name_of(source.get("model"))
    read_content(message, source.get("refusal"))
    if audio := source.get("audio"):
        read_content(message, fields(audio).get("transcript") or binary("audio", audio))
    if isinstance(thought := first(source, "reasoning_content", "reasoning"), str) and thought:
        message.thoughts = [thought]
    if calls := source.get("tool_calls"):
        message.calls = [read_call(raw) for raw in items(calls)]
        if not message.calls or not all(map(fields, calls)):
            message.problem = '"tool_calls" is not a list of objects'
    elif legacy := source.get("function_call"):
        message.calls = [read_call(legacy)]


def _read_result(source: Fields) -> ResultPart:
    error = source.get("error")
    return ResultPart(
        result_value(source.get("content")),
        name_of(source.get("tool_call_id")),
        name_of(source.get("name")),
        error if isinstance(error, str) and error else flag(source.get("is_error")),
    )
