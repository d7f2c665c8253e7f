"""OpenAI chat and Anthropic messages: a role, with text or blocks."""

from loopfuse._values import Fields, fields, first, flag, items, name_of
from loopfuse.transcripts.blocks import new_call, read_content, result_value
from loopfuse.transcripts.model import CallPart, Message, ResultPart, new_message


def read(source: Fields) -> Message | None:
    if choices := items(source.get("choices")):
        envelope = {key: source.get(key) for key in ("id", "usage", "model")}
        source = {**fields(fields(choices[0]).get("message")), **envelope}
    message = new_message(source.get("role"))
    if message is None:
        return None
    message.speaker = name_of(source.get("name"))
    if message.role == "tool":
        message.results.append(_read_result(source))
        return message
    read_content(message, source.get("content"))
    if message.role == "reply":
        _read_reply(message, source)
    return message


def read_call(raw: object) -> CallPart:
    source = fields(raw)
    function = fields(first(source, "function", "custom")) or source
    arguments = first(function, "arguments", "args", "input")
    return new_call(function.get("name"), arguments, source.get("id"))


def _read_reply(message: Message, source: Fields) -> None:
    message.id = name_of(source.get("id"))
    message.usage = source.get("usage")
    message.model = name_of(source.get("model"))
    read_content(message, source.get("refusal"))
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
