"""OpenAI Responses: one reply is several items, and results join on ``call_id``."""

from loopfuse._values import Fields, fields, first, name_of
from loopfuse.transcripts.blocks import new_call, reasoning_texts, result_value
from loopfuse.transcripts.formats import chat
from loopfuse.transcripts.model import Message, ResultPart, merged_reply

_OTHER = {"item_reference", "compaction", "mcp_list_tools", "mcp_approval_response"}
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "queries", "code")


def read(source: Fields) -> Message | None:
    kind = name_of(source.get("type")) or ""
    if source.get("role"):
        message = chat.read(source)
        if message and message.role == "reply":
            message.fragment = "preamble" if source.get("phase") == "commentary" else "content"
        return message
    if kind == "reasoning":
        return Message("reply", thoughts=reasoning_texts(source), fragment="preamble")
    if kind.endswith("_call"):
        return _read_call(source, kind)
    if kind.endswith("_output"):
        return Message("tool", results=[_read_result(source, "output", "tools")])
    if isinstance(source.get("output"), list) and source.get("object") == "response":
        parts = filter(None, (read({**fields(item), "object": None}) for item in source["output"]))
        return merged_reply(parts, source.get("usage"), source.get("model"), source.get("id"))
    return Message("other") if kind in _OTHER or kind.startswith("mcp_") else None


def _read_call(source: Fields, kind: str) -> Message:
    name = source.get("name") or kind.removesuffix("_call")
    made = new_call(name, first(source, *_ARGUMENTS), first(source, "call_id", "id"))
    message = Message("reply", calls=[made], fragment="content", usage=source.get("usage"))
    if "call_id" not in source and kind != "function_call":
        # The provider ran this tool itself, so whatever result there is lies in the item.
        message.results.append(_read_result(source, "output", "outputs", "results", "error"))
        if isinstance(image := source.get("result"), str):
            message.results[0].value = result_value([{"type": "image", "data": image}])
    return message


def _read_result(source: Fields, *keys: str) -> ResultPart:
    output = first(source, *keys)
    if fields(output).get("type") == "computer_screenshot":
        output = [output]
    failed = source.get("status") == "failed" or bool(source.get("error"))
    call_id = name_of(first(source, "call_id", "id"))
    return ResultPart(result_value(output), call_id, error=failed or None)
