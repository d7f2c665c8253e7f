"""smolagents: the steps of an agent's memory, and the chat messages that it makes of them."""

import ast
import re

from loopfuse._values import Fields, as_text, fields, items
from loopfuse.transcripts.blocks import binary, read_content
from loopfuse.transcripts.formats import chat
from loopfuse.transcripts.model import Message, ResultPart

_CALLS = "Calling tools:\n"
_HEADING = re.compile(r"Observation:\n|(?:Call id: .*\n)?(?P<error>Error:)\n")
#: Python's parser takes far more memory than the text that it reads.
_MAX_CALL_TEXT = 1 << 20


def matches(source: Fields) -> bool:
    """Whether this is a step of the memory, or a message with a role that only smolagents has."""
    if "role" in source:
        return source["role"] in ("tool-call", "tool-response")
    if "timing" in source:
        return "plan" in source or "observations" in source
    return source.keys() in ({"task", "task_images"}, {"system_prompt"})


def read(source: Fields) -> Message | None:
    if not matches(source):
        return chat.read(source)
    if "role" in source:
        return _read_tool_message(source)
    if "task" in source:
        images = [binary("image", image) for image in items(source.get("task_images"))]
        return Message("user", [as_text(source["task"]), *images])
    return _read_step(source) if "timing" in source else Message("other")


def _read_step(step: Fields) -> Message:
    message = Message("reply", usage=step.get("token_usage"))
    message.time = fields(step.get("timing")).get("end_time")
    read_content(message, step.get("plan") or step.get("model_output"))
    message.calls = [chat.read_call(call) for call in items(step.get("tool_calls"))]
    outputs = [binary("image", image) for image in items(step.get("observations_images"))]
    if step.get("observations") is not None:
        outputs.append(as_text(step["observations"]))
    if error := step.get("error"):
        outputs.append(as_text(fields(error).get("message", error)))
    if outputs:
        message.results = [ResultPart("\n".join(outputs), error=bool(error) or None, shared=True)]
    return message


def _read_tool_message(source: Fields) -> Message:
    body = Message("tool")
    read_content(body, source.get("content"))
    if source["role"] == "tool-call":
        calls = [chat.read_call(call) for call in _listed_calls(body.text)]
        return Message("reply", calls=calls, fragment="calls", problem=body.problem)
    heading = _HEADING.match(body.text)
    output = body.text[heading.end() if heading else 0 :]
    failed = bool(heading and heading["error"]) or None
    result = ResultPart(output, error=failed, shared=True)
    return Message("tool", results=[result], problem=body.problem)


def _listed_calls(text: str) -> list[object]:
    """The calls are written as a Python list. If that cannot be parsed, its text is one action."""
    listed = text.removeprefix(_CALLS)
    try:
        calls = items(ast.literal_eval(listed)) if len(listed) <= _MAX_CALL_TEXT else []
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        calls = []
    return calls or [{"name": "action", "arguments": listed}]
