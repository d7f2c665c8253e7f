"""Claude Code logs: one line for each block of a reply, with sub-agents' lines among them."""

from loopfuse._values import Fields, fields, first, name_of
from loopfuse.transcripts.dialects import read_or_refuse
from loopfuse.transcripts.message import Conversation, Message

_NOT_SAID = ("isMeta", "isCompactSummary", "isApiErrorMessage")
_NOTES = ("<local-command-", "<system-reminder>", "<task-notification>")


def matches(record: Fields) -> bool:
    return record.get("type") in ("user", "assistant") and "role" in fields(record.get("message"))


def read(records: list[Fields]) -> list[Conversation]:
    threads: dict[str | None, list[Fields]] = {}
    written = set()
    session = None
    for record in filter(matches, records):
        uuid = name_of(record.get("uuid"))
        is_made_up = fields(record["message"]).get("model") == "<synthetic>"
        if uuid in written or is_made_up or any(record.get(key) for key in _NOT_SAID):
            continue
        if uuid:
            written.add(uuid)
        session = name_of(first(record, "sessionId", "session_id")) or session
        agent = name_of(record.get("parent_tool_use_id"))
        if record.get("isSidechain"):
            agent = name_of(record.get("agentId")) or "sidechain"
        name = "/".join(filter(None, (session, agent))) or None
        threads.setdefault(name, []).append(record)
    return [(name, _thread(lines)) for name, lines in threads.items()]


def _thread(records: list[Fields]) -> list[Message]:
    """In the order of the file: parallel results fork the chain of parents."""
    messages = []
    reply, request = Message("other"), None
    for record in records:
        message = read_or_refuse(record["message"])
        message.time = record.get("timestamp")
        if message.role != "reply":
            message.texts = [text for text in message.texts if not text.startswith(_NOTES)]
        elif message.id and (message.id, record.get("requestId")) == (reply.id, request):
            reply.absorb(message)
            continue
        else:
            reply, request = message, record.get("requestId")
        messages.append(message)
    return messages
