"""Pydantic AI: ``ModelRequest`` and ``ModelResponse``, as objects or as their JSON."""

from typing import Any

from loopfuse._values import Fields, as_text, fields, first, items, name_of, parsed
from loopfuse.transcripts.blocks import binary, new_call, opaque, result_value
from loopfuse.transcripts.media import kind_of_type
from loopfuse.transcripts.model import Message, ResultPart
from loopfuse.transcripts.usage import read_usage, served_by

_FILES = ("binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")
_RETRIES = ("retry-prompt", "retry-feedback")
_METADATA = {"timestamp", "provider_name", "provider_details"}


def matches(source: Fields) -> bool:
    return source.get("kind") in ("request", "response") and "parts" in source


def read(source: Fields) -> Message | None:
    if not matches(source):
        return None
    if source["kind"] == "request":
        message = Message("user")
        for part in map(fields, items(source["parts"])):
            _read_request_part(message, part)
        return message
    message = Message("reply", id=name_of(source.get("provider_response_id")))
    message.model = name_of(source.get("model_name"))
    provider = name_of(source.get("provider_name"))
    message.usage = served_by(read_usage(source), provider, source.get("provider_url"))
    for part in map(fields, items(source["parts"])):
        _read_response_part(message, part)
    return message


def _read_request_part(message: Message, part: Fields) -> None:
    """All parts but prompts and results are instructions and settings, like a system message."""
    kind = name_of(part.get("part_kind")) or ""
    if kind in ("user-prompt", "speech"):
        message.texts += _texts(first(part, "content", "transcript", "audio"))
    elif kind.endswith("-return") or kind in _RETRIES:
        message.results.append(_read_result(part))
    elif not kind:
        message.problem = 'one of its parts has no "part_kind"'


def _read_response_part(message: Message, part: Fields) -> None:
    kind = name_of(part.get("part_kind")) or ""
    if kind.endswith("-call"):
        arguments = parsed(part.get("args")) or {}
        message.calls.append(new_call(part.get("tool_name"), arguments, part.get("tool_call_id")))
    elif kind.endswith("-return"):
        message.results.append(_read_result(part))
    elif kind == "thinking":
        message.thoughts += _texts(part.get("content"))
    elif kind in ("text", "file", "speech"):
        message.texts += _texts(first(part, "content", "transcript", "audio"))
    elif kind != "compaction":
        message.texts.append(opaque({k: v for k, v in part.items() if k not in _METADATA}))


def _read_result(part: Fields) -> ResultPart:
    content = part.get("content")
    has_files = any(fields(item).get("kind") in _FILES for item in items(content) or [content])
    failed = part.get("part_kind") in _RETRIES or part.get("outcome") in ("failed", "retried")
    # Feedback on a plain reply has no tool, and the id that it carries is made up.
    name = name_of(part.get("tool_name"))
    return ResultPart(
        "\n".join(_texts(content)) if has_files else result_value(content),
        name and name_of(part.get("tool_call_id")),
        name,
        failed or None,
    )


def _texts(content: Any) -> list[str]:
    members = content if isinstance(content, list | tuple) else [content]
    return [text for member in members if member is not None and (text := _text(member))]


def _text(raw: object) -> str:
    item = fields(raw)
    if item.get("kind") in _FILES:
        media = as_text(item.get("media_type") or item["kind"].removesuffix("-url"))
        return binary(kind_of_type(media), first(item, "data", "url", "file_id"))
    if item.get("kind") in ("text-content", "structured-content", "cache-point"):
        return as_text(item.get("content") or "")
    return as_text(raw)
