"""A tool call's arguments and outcome, as detection, recordings, alerts and reports read them."""

from typing import Any

from loopfuse._values.access import parsed
from loopfuse._values.reader import STEP_CHARS, Reader
from loopfuse.step import ToolCall

_MOST_ARGUMENTS = 100


def arguments_of(call: ToolCall, reader: Reader) -> list[tuple[str, str]]:
    """Each argument's name and text, in an order that ignores the order of keys."""
    given = _arguments(call)
    if type(given) is not dict or len(given) > _MOST_ARGUMENTS:
        return [] if given is None else [("", reader.text(given))]
    parts = []
    for key, value in given.items():
        name = reader.text(key)
        parts.append((name, reader.text(value, name)))
    return sorted(parts)


def outcome_of(call: ToolCall, reader: Reader) -> str | None:
    """A call's error and result as one text; ``None`` if neither has come."""
    result = None if call.result is None else reader.text(call.result)
    if isinstance(call.error, str) and call.error:
        return f"{reader.text(call.error)}\n{result or ''}"
    return "" if call.error and result is None else result


def plain_call(call: ToolCall, reader: Reader) -> dict[str, Any]:
    """A call's arguments, result and error as JSON values."""
    parts = {"arguments": _arguments(call), "result": call.result, "error": call.error}
    return {name: reader.plain(value) for name, value in parts.items()}


def _arguments(call: ToolCall) -> Any:
    given = call.arguments
    # OpenAI's replies hold the arguments as JSON text.
    is_json = isinstance(given, str) and given.startswith("{") and len(given) <= STEP_CHARS
    return parsed(given) if is_json else given
