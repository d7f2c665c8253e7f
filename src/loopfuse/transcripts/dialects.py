"""Which provider a message comes from. One list may mix them."""

from collections.abc import Callable, Iterable

from loopfuse._values import Fields, fields, first, name_of
from loopfuse.errors import InputError
from loopfuse.transcripts.formats import chat, gemini, langchain, responses
from loopfuse.transcripts.limits import few_enough
from loopfuse.transcripts.message import Message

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


def read_or_refuse(raw: object, dialect: Dialect = any_dialect, name: str = "a message") -> Message:
    """A message of a file, where leaving one out would shift the numbers of the steps."""
    message = read_message(raw, dialect)
    if message is None:
        role = name_of(fields(raw).get("role"))
        cause = f"has the unknown role {role[:40]!r}" if role else "is in no known format"
        raise InputError(f"{name} {cause}")
    if message.problem:
        raise InputError(f"{name}: {message.problem}")
    return message


def read_all(sources: Iterable[object], dialect: Dialect = any_dialect) -> list[Message]:
    numbered = enumerate(few_enough(list(sources)), 1)
    return [read_or_refuse(raw, dialect, f"message {n}") for n, raw in numbered]
