"""Which provider a message comes from. One list may mix them."""

from collections.abc import Callable

from loopfuse.transcripts.formats import chat, gemini, langchain, responses
from loopfuse.transcripts.message import Message
from loopfuse.transcripts.values import Fields, fields, first

Dialect = Callable[[Fields], Message | None]


def any_dialect(source: Fields) -> Message | None:
    if "parts" in source or "candidates" in source:
        return gemini.read(source)
    if "type" not in source and "output" not in source:
        return chat.read(source)
    if source.get("role"):
        # Anthropic's replies have the type "message" too, but are whole, and say why they ended.
        is_item = source.get("type") == "message" and "stop_reason" not in source
        return responses.read(source) if is_item else chat.read(source)
    return langchain.read(source) if langchain.kind_of(source) else responses.read(source)


DIALECTS: dict[str, Dialect] = {
    "openai": chat.read,
    "anthropic": chat.read,
    "responses": responses.read,
    "gemini": gemini.read,
    "langchain": langchain.read,
}


def read_message(raw: object, dialect: Dialect = any_dialect) -> Message | None:
    """One message, or None if this is none."""
    if isinstance(raw, tuple) and len(raw) == 2:  # LangChain's ("user", "text").
        raw = {"role": raw[0], "content": raw[1]}
    source = fields(raw)
    message = dialect(source)
    if message is not None:
        message.time = first(source, "timestamp", "created_at", "created")
    return message
