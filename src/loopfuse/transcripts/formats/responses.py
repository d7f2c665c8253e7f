"""OpenAI Responses: one reply is several items, and results join on ``call_id``."""

from loopfuse._values import Fields, fields, first, items, name_of
from loopfuse.transcripts.blocks import call, result_value, thoughts
from loopfuse.transcripts.formats import chat
from loopfuse.transcripts.message import Message, Result

_OTHER = {"item_reference", "compaction", "mcp_list_tools", "mcp_approval_response"}
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "queries", "code")


def read(source: Fields) -> Message | None:
    kind = name_of(source.get("type")) or ""
    if source.get("role"):
        message = chat.read(source)
        if message and message.role == "reply":
            message.piece = "lead" if source.get("phase") == "commentary" else "body"
        return message
    if kind == "reasoning":
        return Message("reply", thoughts=thoughts(source), piece="lead")
    if kind.endswith("_call"):
        return _read_call(source, kind)
    if kind.endswith("_output"):
        return Message("tool", results=[_read_result(source, "output", "tools")])
    if isinstance(source.get("output"), list) and source.get("object") == "response":
        return _read_response(source)
    return Message("other") if kind in _OTHER or kind.startswith("mcp_") else None


def _read_call(source: Fields, kind: str) -> Message:
    name = source.get("name") or kind.removesuffix("_call")
    made = call(name, first(source, *_ARGUMENTS), first(source, "call_id", "id"))
    message = Message("reply", calls=[made], piece="body", usage=source.get("usage"))
    if "call_id" not in source and kind != "function_call":
        # The provider ran this tool itself, so whatever result there is lies in the item.
        message.results.append(_read_result(source, "output", "outputs", "results", "error"))
        if isinstance(image := source.get("result"), str):
            message.results[0].value = result_value([{"type": "image", "data": image}])
    return message


def _read_result(source: Fields, *keys: str) -> Result:
    output = first(source, *keys)
    if fields(output).get("type") == "computer_screenshot":
        output = [output]
    failed = source.get("status") == "failed" or bool(source.get("error"))
    call_id = name_of(first(source, "call_id", "id"))
    return Result(result_value(output), call_id, error=failed or None)


def _read_response(source: Fields) -> Message:
    reply = Message("reply", id=name_of(source.get("id")), model=name_of(source.get("model")))
    for item in items(source["output"]):
        if part := read({**fields(item), "object": None}):
            reply.absorb(part)
    reply.usage = source.get("usage")
    return reply
