"""Parse a provider's message, whichever provider it comes from. One list may mix them."""

from collections.abc import Callable, Iterable

from loopfuse._values import Fields, fields, first, name_of
from loopfuse.errors import InputError
from loopfuse.transcripts.formats import (
    agent_framework,
    chat,
    gemini,
    langchain,
    pydantic_ai,
    responses,
    smolagents,
)
from loopfuse.transcripts.limits import check_length
from loopfuse.transcripts.model import Message

Parser = Callable[[Fields], Message | None]

PARSERS: dict[str, Parser] = {
    "openai": chat.read,
    "anthropic": chat.read,
    "responses": responses.read,
    "gemini": gemini.read,
    "langchain": langchain.read,
    "pydantic-ai": pydantic_ai.read,
    "agent-framework": agent_framework.read,
    "smolagents": smolagents.read,
}


def _parse_any(source: Fields) -> Message | None:
    if "parts" in source or "candidates" in source:
        return pydantic_ai.read(source) or gemini.read(source)
    if "contents" in source and "role" in source:
        return agent_framework.read(source)
    if smolagents.matches(source):
        return smolagents.read(source)
    if "type" not in source and "output" not in source:
        return chat.read(source)
    if source.get("role"):
        # Anthropic's replies have the type "message" too, but only they have a stop reason.
        is_item = source.get("type") in ("message", "additional_tools")
        is_item = is_item and "stop_reason" not in source
        return responses.read(source) if is_item else chat.read(source)
    return langchain.read(source) if langchain.kind_of(source) else responses.read(source)


def parse_message(raw: object, parser: Parser | None = None) -> Message | None:
    """One message, or None if the value is not a message."""
    if isinstance(raw, tuple) and len(raw) == 2:  # LangChain's ("user", "text").
        raw = {"role": raw[0], "content": raw[1]}
    source = fields(raw)
    message = (parser or _parse_any)(source)
    if message is not None and message.time is None:
        message.time = first(source, "timestamp", "created_at", "created")
    return message


def require_message(raw: object, number: int, parser: Parser | None = None) -> Message:
    """The message with this number in its list, from 1. Raises `InputError` if it is unreadable."""
    try:
        message = parse_message(raw, parser)
    except Exception as error:  # The host's objects may raise anything.
        raise InputError(f"message {number}: reading it raised {type(error).__name__}") from error
    if message is None:
        source = fields(raw)
        if role := name_of(source.get("role")):
            raise InputError(f"message {number} has the unknown role {role[:40]!r}")
        kind = name_of(source.get("type")) or type(raw).__name__
        raise InputError(
            f"message {number} ({kind[:40]!r}) is in no known format; expected a provider's "
            'message, such as {"role": "assistant", "content": "..."}'
        )
    if message.problem:
        raise InputError(f"message {number}: {message.problem}")
    return message


def parse_messages(sources: Iterable[object], parser: Parser | None = None) -> list[Message]:
    """Parse all or raise `InputError`, since skipping a message would renumber the steps."""
    numbered = enumerate(check_length(list(sources)), 1)
    return [require_message(raw, number, parser) for number, raw in numbered]
