"""Content blocks. All providers' types are read together, because frameworks mix them."""

import base64
from typing import Any

from loopfuse._values import Fields, as_text, fields, first, flag, items, name_of, placeholder
from loopfuse.transcripts.model import CallPart, Message, ResultPart
from loopfuse.verdict import MARK

_TEXT = {"text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"}
_THOUGHT = {"thinking", "reasoning"}
_SILENT = {"redacted_thinking", "compaction"}
_CALL = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "server_tool_call"}
BINARY = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "video", "blob", "uri"), "file"),
}
_WRAPPERS = ("source", "image_url", "input_audio", "file")
_PAYLOADS = ("data", "base64", "file_data", "url", "uri", "file_url", "file_id", "path", "content")


def read_content(message: Message, content: object) -> None:
    """Add text, or a list of blocks, to a message."""
    if isinstance(content, str):
        if content:
            message.texts.append(content)
    elif content is not None:
        for block in content if isinstance(content, list | tuple) else [content]:
            _read_block(message, block)


def _read_block(message: Message, raw: object) -> None:
    block = fields(raw)
    kind = name_of(block.get("type")) or ""
    if (text := _block_text(raw)) is not None:
        read_content(message, text)
    elif kind in _THOUGHT:
        message.thoughts += reasoning_texts(block)
    elif kind in _CALL:
        arguments = first(block, "input", "args", "arguments")
        message.calls.append(new_call(block.get("name"), arguments, block.get("id")))
    elif kind.endswith(("tool_result", "tool_call_response")):
        value = result_value(first(block, "content", "response", "result", "output"))
        call_id = name_of(first(block, "tool_use_id", "tool_call_id", "id"))
        message.results.append(ResultPart(value, call_id, error=flag(block.get("is_error"))))
    elif kind not in _SILENT:
        message.texts.append(as_text(raw))
        if not kind:
            message.problem = 'its content is neither text nor blocks with a "type"'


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
        data = source if isinstance(source, str) else first(fields(source), *_PAYLOADS)
        return binary(BINARY[kind], block if data is None else data)
    return None


def binary(kind: str, data: object) -> str:
    """The same placeholder for the same bytes, whether raw, in base64 or in a data URL."""
    text = base64.b64encode(data).decode() if isinstance(data, bytes) else as_text(data)
    return placeholder(kind, text.partition(",")[2] if text.startswith("data:") else text)


def reasoning_texts(block: Fields) -> list[str]:
    """The visible text of a reasoning block or item."""
    shown = block.get("content") or block.get("summary") or first(block, *_THOUGHT, "text")
    return [text for part in items(shown) or [shown] if (text := _block_text(part))]


def new_call(name: object, arguments: object, call_id: object) -> CallPart:
    return CallPart(name_of(name) or "unknown", arguments, name_of(call_id))


def result_value(content: Any) -> Any:
    """A tool's output: blocks as their text, without our nudges, and other values as they are."""
    if content is None or isinstance(content, str):
        return content or ""
    blocks = items(content)
    texts = [_block_text(block) for block in blocks]
    if blocks and all(isinstance(block, str) for block in blocks):
        return content  # A list of strings is data.
    if all(text is None for text in texts):
        return content
    shown = (as_text(block) if t is None else t for block, t in zip(blocks, texts, strict=True))
    # A result that starts with our mark is a blocked call, which detection needs to see.
    return "\n".join(text for n, text in enumerate(shown) if not (n and is_nudge(text)))


def is_nudge(text: str) -> bool:
    return text[:64].lstrip().startswith(MARK)
