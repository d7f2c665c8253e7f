"""Content blocks. All providers' types are read together, because frameworks mix them."""

import base64
from typing import Any

from loopfuse._values import Fields, as_text, fields, first, flag, items, name_of, placeholder
from loopfuse._values.nudges import is_nudge, without_nudge
from loopfuse.transcripts.model import CallPart, Message, ResultPart

_TEXT = {"text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"}
_THOUGHT = {"thinking", "reasoning"}
#: Blocks that hold only ciphertext or the provider's bookkeeping.
_SILENT = {"redacted_thinking", "encrypted_content", "compaction", "fallback", "mcp_tool_listing"}
#: Results whose substance is ciphertext, so nothing tells whether two of them are equal.
_ENCRYPTED = {"encrypted_content", "encrypted_code_execution_result", "advisor_redacted_result"}
#: Keys that providers fill anew in every result, whatever it says.
_VOLATILE = {"encrypted_content", "encrypted_index", "retrieved_at"}
#: Keys of a reply's parts that identify or sign them, and say nothing.
_UNSAID = {*_VOLATILE, "id", "signature", "thought_signature", "thoughtSignature", "extras"}
_CALL = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call"}
BINARY = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "video", "blob", "uri"), "file"),
}
_WRAPPERS = ("source", "image_url", "input_audio", "file", "image")
_PAYLOADS = ("data", "base64", "file_data", "url", "uri", "file_url", "file_id", "path", "content")
#: Bedrock's blocks have no type but their only key.
_CONVERSE = {
    "toolUse": "tool_use",
    "toolResult": "tool_result",
    "reasoningContent": "reasoning",
    "cachePoint": "text",
    **{kind: kind for kind in ("image", "audio", "video", "document")},
}


def read_content(message: Message, content: object) -> None:
    """Add text, or a list of blocks, to a message."""
    if isinstance(content, str):
        if content:
            message.texts.append(content)
    elif content is not None:
        blocks = content if isinstance(content, list | tuple) else [content]
        typed = [_read_block(message, block) for block in blocks]
        if typed and not any(typed):
            message.problem = 'its content is neither text nor blocks with a "type"'


def _read_block(message: Message, raw: object) -> bool:
    """Add a block, as opaque text if its type is unknown. False if it has no type at all."""
    if "type" not in (block := fields(raw)) and (converted := _from_converse(block)):
        raw = block = converted
    kind = (name_of(block.get("type")) or "").replace("-", "_")
    if (text := _block_text(raw)) is not None:
        read_content(message, text)
    elif kind in _THOUGHT:
        message.thoughts += reasoning_texts(block)
    elif kind in _CALL:
        arguments = first(block, "input", "args", "arguments")
        call_id = first(block, "id", "toolUseId", "toolCallId")
        message.calls.append(new_call(first(block, "name", "toolName"), arguments, call_id))
    elif kind.endswith(("tool_result", "tool_call_response")):
        message.results.append(_read_result(block))
    elif kind not in _SILENT:
        message.texts.append(opaque(raw))
        return bool(kind)
    return True


def _from_converse(block: Fields) -> Fields | None:
    if isinstance(block.get("text"), str):
        return {**block, "type": "text"}
    key = next(iter(block), None)
    if len(block) != 1 or key not in _CONVERSE:
        return None
    body = fields(block[key])
    body = {**body, **fields(body.get("reasoningText")), "type": _CONVERSE[key]}
    if "source" in body:
        body["source"] = {"data": fields(body["source"]).get("bytes", body["source"])}
    if "content" in body:
        body["content"] = [_from_converse(fields(part)) or part for part in items(body["content"])]
    return body


def _read_result(block: Fields) -> ResultPart:
    content = first(block, "content", "response", "result", "output")
    call_id = name_of(first(block, "tool_use_id", "tool_call_id", "toolUseId", "toolCallId", "id"))
    inner = fields(content)  # The tools that Anthropic runs report their failures in here.
    failed = (
        block.get("status") == "error"
        or (name_of(inner.get("type")) or "").endswith("_tool_result_error")
        or ("type" in inner and inner.get("return_code") not in (None, 0))
    )
    return ResultPart(result_value(content), call_id, error=failed or flag(block.get("is_error")))


def opaque(raw: object) -> str:
    """A part that we do not know, as text that is equal only for equal content."""
    return as_text(_without(fields(raw), _UNSAID) or raw)


def _without(block: Fields, keys: set[str]) -> Fields:
    return {key: value for key, value in block.items() if key not in keys and value is not None}


def _block_text(raw: object) -> str | None:
    """The text of a text block, or the placeholder of a binary one."""
    if isinstance(raw, str):
        return raw
    block = fields(raw)
    kind = name_of(block.get("type"))
    if kind in _TEXT:
        text = first(block, "text", "refusal", "content")
        return "" if text is None else as_text(text)
    if kind in BINARY:
        source = first(block, *_WRAPPERS) or block
        is_data = isinstance(source, str | bytes) or hasattr(source, "tobytes")
        data = source if is_data else first(fields(source), *_PAYLOADS)
        return binary(BINARY[kind], block if data is None else data)
    return None


def binary(kind: str, data: object) -> str:
    """The same placeholder for the same bytes, whether raw, in base64 or in a data URL."""
    if hasattr(data, "tobytes"):  # A decoded image, whose text form is only its address.
        return placeholder(kind, data.tobytes())
    text = base64.b64encode(data).decode() if isinstance(data, bytes) else as_text(data)
    return placeholder(kind, text.partition(",")[2] if text.startswith("data:") else text)


def reasoning_texts(block: Fields) -> list[str]:
    """The visible text of a reasoning block or item."""
    shown = block.get("content") or block.get("summary") or first(block, *_THOUGHT, "text")
    return [text for part in items(shown) or [shown] if (text := _block_text(part))]


def new_call(name: object, arguments: object, call_id: object) -> CallPart:
    return CallPart(name_of(name) or "unknown", arguments, name_of(call_id))


def result_value(content: Any) -> Any:
    """A tool's output: blocks as their text, without our nudges, and other values as they are.

    Encrypted output is None, like any other that we have not seen.
    """
    if content is None or isinstance(content, str):
        return content or ""
    blocks = items(content)
    leading = blocks[:64] or [content]  # A longer list is a tool's own data.
    if any(name_of(fields(block).get("type")) in _ENCRYPTED for block in leading):
        return None
    if any(map(_is_volatile, leading)):
        blocks = [_without(fields(b), _VOLATILE) if _is_volatile(b) else b for b in blocks]
        content = blocks or _without(fields(content), _VOLATILE)
    texts = [_block_text(block) for block in blocks]
    if blocks and all(isinstance(block, str) for block in blocks):
        return content  # A list of strings is data.
    if all(text is None for text in texts):
        return content
    shown = (as_text(block) if t is None else t for block, t in zip(blocks, texts, strict=True))
    # A result that starts with our mark is a blocked call, which detection needs to see.
    return "\n".join(
        text for n, text in enumerate(shown) if not (n and is_nudge(text)) or without_nudge(text)
    )


def _is_volatile(raw: object) -> bool:
    block = fields(raw)
    return "type" in block and any(key in block for key in _VOLATILE)
