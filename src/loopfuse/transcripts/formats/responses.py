"""OpenAI Responses: one reply is several items, and results join on ``call_id``."""

from loopfuse._values import Fields, fields, first, name_of
from loopfuse.transcripts.blocks import binary, new_call, opaque, reasoning_texts, result_value
from loopfuse.transcripts.formats import chat
from loopfuse.transcripts.model import Message, ResultPart, merged_reply

_OTHER = {"item_reference", "compaction", "compaction_trigger"}
_ASIDES = {
    "additional_tools",
    "configuration_update",
    "reasoning_deadline",
    "current_time_reminder",
}
_ARGUMENTS = (
    *("arguments", "input", "revised_prompt", "action", "actions", "operation", "queries", "code"),
)
_RESULTS = ("output", "outputs", "result", "results", "tools", "error")
_NO_ARGUMENTS = {"type", "id", "call_id", "name", "status", "caller", "agent", "usage", *_RESULTS}


def read(source: Fields) -> Message | None:
    kind = name_of(source.get("type")) or ""
    if kind in _ASIDES:
        return Message("other", aside=True)
    if source.get("role"):
        message = chat.read(source)
        if message and message.role == "reply":
            message.fragment = "preamble" if source.get("phase") == "commentary" else "content"
        return message
    if kind == "agent_message":
        return chat.read({**source, "role": "user", "name": source.get("author")})
    if kind == "reasoning":
        return Message("reply", thoughts=reasoning_texts(source), fragment="preamble")
    if kind.endswith("_call") or kind == "program":
        return _read_call(source, kind)
    if kind.endswith("_output"):
        return Message("tool", results=[_read_result(source, kind)])
    if isinstance(source.get("output"), list) and source.get("object") == "response":
        parts = map(_read_output_item, source["output"])
        return merged_reply(parts, source.get("usage"), source.get("model"), source.get("id"))
    return Message("other") if kind in _OTHER or kind.startswith("mcp_") else None


def _read_output_item(raw: object) -> Message:
    return read({**fields(raw), "object": None}) or Message("reply", [opaque(raw)])


def _read_call(source: Fields, kind: str) -> Message:
    name = source.get("name") or kind.removesuffix("_call")
    arguments = first(source, *_ARGUMENTS)
    if arguments is None:  # Some built-in tools have their arguments as keys of the item.
        rest = {k: v for k, v in source.items() if k not in _NO_ARGUMENTS and v is not None}
        arguments = rest or None
    made = new_call(name, arguments, first(source, "call_id", "id"))
    message = Message("reply", calls=[made], fragment="content", usage=source.get("usage"))
    if "call_id" not in source and kind not in ("function_call", "tool_search_call"):
        # The provider ran this tool itself, so whatever result it shows lies in the item.
        result = _read_result(source, kind)
        if isinstance(image := source.get("result"), str):
            result.value = binary("image", image)
        elif first(source, *_RESULTS) is None:
            result.value = None
        message.results.append(result)
    return message


def _read_result(source: Fields, kind: str) -> ResultPart:
    output = first(source, *_RESULTS)
    if fields(output).get("type") == "computer_screenshot":
        output = [output]
    failed = source.get("status") == "failed" or bool(source.get("error"))
    # A tool search that the provider ran has no call id, and its output has an id of its own.
    call_id = first(source, "call_id", *(() if kind == "tool_search_output" else ("id",)))
    return ResultPart(result_value(output), name_of(call_id), error=failed or None)
