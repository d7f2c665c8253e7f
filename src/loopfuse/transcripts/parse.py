"""Parse a provider's message, whichever provider it comes from. One list may mix them."""

from collections.abc import Callable, Iterable

from loopfuse._values import Fields, fields, first, name_of
from loopfuse.errors import InputError
from loopfuse.transcripts.formats import chat, gemini, langchain, responses
from loopfuse.transcripts.limits import check_length
from loopfuse.transcripts.model import Message

Parser = Callable[[Fields], Message | None]

PARSERS: dict[str, Parser] = {
    "openai": chat.read,
    "anthropic": chat.read,
    "responses": responses.read,
    "gemini": gemini.read,
    "langchain": langchain.read,
}


def _parse_any(source: Fields) -> Message | None:
    if "parts" in source or "candidates" in source:
        return gemini.read(source)
    if "type" not in source and "output" not in source:
        return chat.read(source)
    if source.get("role"):
        # Anthropic's replies have the type "message" too, but only they have a stop reason.
        is_item = source.get("type") == "message" and "stop_reason" not in source
        return responses.read(source) if is_item else chat.read(source)
    return langchain.read(source) if langchain.kind_of(source) else responses.read(source)


def parse_message(raw: object, parser: Parser | None = None) -> Message | None:
    """One message, or None if the value is not a message."""
    if isinstance(raw, tuple) and len(raw) == 2:  # LangChain's ("user", "text").
        raw = {"role": raw[0], "content": raw[1]}
    source = fields(raw)
    message = (parser or _parse_any)(source)
    if message is not None:
        message.time = first(source, "timestamp", "created_at", "created")
    return message


def parse_messages(sources: Iterable[object], parser: Parser | None = None) -> list[Message]:
    """Parse all or raise `InputError`, since skipping a message would renumber the steps."""
    messages = []
    for number, raw in enumerate(check_length(list(sources)), 1):
        message = parse_message(raw, parser)
        if message is None:
            role = name_of(fields(raw).get("role"))
            cause = f"has the unknown role {role[:40]!r}" if role else "is in no known format"
            raise InputError(f"message {number} {cause}")
        if message.problem:
            raise InputError(f"message {number}: {message.problem}")
        messages.append(message)
    return messages
