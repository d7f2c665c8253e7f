"""Steps and prompts back to OpenAI chat messages, which read as the same events."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from loopfuse._values import json_safe, parsed
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts.model import Event, Prompt
from loopfuse.transcripts.times import LATEST


def to_messages(events: Iterable[Event]) -> list[dict[str, Any]]:
    """ModelRequest messages with time, usage, model and error flags, safe for any JSON writer."""
    messages = []
    for number, event in enumerate(events, 1):
        common = {"timestamp": _timestamp(event.time), "name": event.speaker}
        if isinstance(event, Prompt):
            messages.append({"role": "user", "content": event.text, **common})
        else:
            reply, *results = _step(event, number)
            messages += [reply | common, *results]
    return [json_safe({k: v for k, v in m.items() if v is not None}) for m in messages]


def _step(step: Step, number: int) -> list[dict[str, Any]]:
    ids = [call.id for call in step.calls]
    # Results join on ids, so calls that have none, or share one, are given their own.
    if not all(ids) or len(set(ids)) < len(ids):
        ids = [f"call_{number}_{n}" for n in range(1, len(ids) + 1)]
    pairs = list(zip(ids, step.calls, strict=True))
    reply = {
        "role": "assistant",
        "content": step.text,
        "tool_calls": [_call(call_id, call) for call_id, call in pairs] or None,
        "id": step.id,
        "usage": step.usage and step.usage.model_dump(exclude_none=True),
        "model": step.model,
    }
    answered = (pair for pair in pairs if pair[1].result is not None or pair[1].error)
    return [reply, *(_result(call_id, call) for call_id, call in answered)]


def _call(call_id: str | None, call: ToolCall) -> dict[str, Any]:
    arguments = call.arguments
    is_raw = isinstance(arguments, str) and parsed(arguments) is arguments
    function = {"name": call.name, "arguments": arguments if is_raw else _json(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def _result(call_id: str | None, call: ToolCall) -> dict[str, Any]:
    result = "" if call.result is None else json_safe(call.result)
    return {
        "role": "tool",
        "tool_call_id": call_id,
        "content": result if isinstance(result, str) else _json(result),
        "is_error": None if call.error is None else bool(call.error),
        "error": call.error if isinstance(call.error, str) else None,
    }


def _json(value: object) -> str:
    return json.dumps(json_safe(value), ensure_ascii=False)


def _timestamp(time: float | None) -> str | None:
    if time is None or not 0 <= time < LATEST:
        return None
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")
