"""LangChain messages: objects, flat dicts, ``{type, data}`` or ``{lc, id, kwargs}``."""

from loopfuse._values import Fields, fields, first, items, name_of
from loopfuse.transcripts.formats import chat
from loopfuse.transcripts.model import Message, new_message
from loopfuse.transcripts.usage import served_by

_TYPES = {"human", "ai", "tool", "function", "system", "chat", "remove"}


def kind_of(source: Fields) -> str | None:
    """LangChain's name for the role, if this is one of its messages."""
    name = items(source.get("id"))[-1:] if "lc" in source else [source.get("type")]
    kind = "".join(filter(None, map(name_of, name))).lower()
    kind = kind.removesuffix("chunk").removesuffix("message")
    return kind if kind in _TYPES else None


def read(source: Fields) -> Message | None:
    kind = kind_of(source)
    if kind is None:
        return chat.read(source)  # LangChain takes role dicts too.
    body = fields(first(source, "kwargs", "data")) or source
    extra, metadata = fields(body.get("additional_kwargs")), fields(body.get("response_metadata"))
    if kind == "remove" or extra.get("lc_source") == "summarization":
        return Message("other")
    calls = items(body.get("tool_calls")) + items(body.get("invalid_tool_calls"))
    return chat.read(
        {
            **extra,
            **body,
            **(_participant(body) if kind == "chat" else {"role": kind}),
            "content": _without_calls(body.get("content")) if calls else body.get("content"),
            "tool_calls": calls or extra.get("tool_calls"),
            "usage": _usage(body, metadata),
            "model": first(metadata, "model_name", "model"),
            "is_error": body.get("status") == "error" or None,  # "success" is only the default.
        }
    )


def _usage(body: Fields, metadata: Fields) -> object:
    if body.get("usage_metadata") or first(metadata, "token_usage", "usage"):
        return {"usage_metadata": body.get("usage_metadata"), "response_metadata": metadata}
    provider = name_of(metadata.get("model_provider"))
    return served_by(None, provider) if provider else None


def _participant(body: Fields) -> Fields:
    """A ``ChatMessage`` may have any role. One that is not standard names who is speaking."""
    role = body.get("role")
    return {"role": role} if new_message(role) else {"role": "user", "name": role}


def _without_calls(content: object) -> object:
    """Some providers' blocks say again what ``tool_calls`` says."""
    if not isinstance(content, list):
        return content
    kinds = (name_of(fields(block).get("type")) or "" for block in content)
    repeats = (kind.endswith(("_call", "tool_use", "tool_result")) for kind in kinds)
    return [block for block, repeat in zip(content, repeats, strict=True) if not repeat]
