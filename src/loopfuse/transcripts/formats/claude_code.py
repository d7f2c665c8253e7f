"""Claude Code logs: one line for each block of a reply, with sub-agents' lines among them."""

from collections.abc import Iterator

from loopfuse._values import Fields, fields, first, name_of
from loopfuse.transcripts.assemble import assemble
from loopfuse.transcripts.model import Message, Run
from loopfuse.transcripts.parse import parse_messages

_META_FLAGS = ("isMeta", "isCompactSummary", "isApiErrorMessage")
_NOTES = ("<local-command-", "<system-reminder>", "<task-notification>")


def matches(record: Fields) -> bool:
    kind = (name_of(record.get("type")) or "").strip().lower()
    return kind in ("user", "assistant") and "role" in fields(record.get("message"))


def read(records: list[Fields]) -> Iterator[Run]:
    threads: dict[str, list[Fields]] = {}
    seen = set()
    session = None
    for record in filter(matches, records):
        uuid = name_of(record.get("uuid"))
        is_synthetic = fields(record["message"]).get("model") == "<synthetic>"
        if uuid in seen or is_synthetic or any(record.get(key) for key in _META_FLAGS):
            continue
        if uuid:
            seen.add(uuid)
        session = name_of(first(record, "sessionId", "session_id")) or session
        agent = name_of(record.get("parent_tool_use_id"))
        if record.get("isSidechain"):
            agent = name_of(record.get("agentId")) or "sidechain"
        name = "/".join(filter(None, (session, agent)))
        threads.setdefault(name, []).append(record)
    return (Run(name, assemble(_thread(lines))) for name, lines in threads.items())


def _thread(records: list[Fields]) -> list[Message]:
    """Follow the order of the file, not ``parentUuid``, whose chain forks at parallel results."""
    messages = []
    reply, request = Message("other"), None
    for record, message in zip(records, parse_messages(r["message"] for r in records), strict=True):
        message.time = record.get("timestamp")
        if message.role != "reply":
            message.texts = [text for text in message.texts if not text.startswith(_NOTES)]
        elif message.id and (message.id, record.get("requestId")) == (reply.id, request):
            reply.merge(message)
            continue
        else:
            reply, request = message, record.get("requestId")
        messages.append(message)
    return messages
