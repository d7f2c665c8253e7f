"""mini-swe-agent trajectories: chat messages, where the user message after a command is output."""

from loopfuse._values import Fields, as_text, fields, items, name_of
from loopfuse.transcripts.dialects import read_all
from loopfuse.transcripts.message import Conversation, Message, Result
from loopfuse.transcripts.written import fenced, shell_call


def matches(record: Fields) -> bool:
    return (name_of(record.get("trajectory_format")) or "").startswith("mini-swe-agent")


def read(record: Fields) -> list[Conversation]:
    sources = [s for s in map(fields, items(record.get("messages"))) if s.get("role") != "exit"]
    messages = read_all(sources)
    waits = False
    for source, message in zip(sources, messages, strict=True):
        if message.role == "user" and waits and not message.results:
            message.results, message.texts = [Result(message.text)], []
        waits = message.role == "reply" and _read_reply(message, fields(source.get("extra")))
    return [(name_of(record.get("instance_id")), messages)]


def _read_reply(reply: Message, extra: Fields) -> bool:
    """Add what the harness noted. True if the reply ran a command that it wrote as text."""
    response = fields(extra.get("response"))
    reply.id = reply.id or name_of(response.get("id"))
    reply.usage = reply.usage or response.get("usage")
    reply.model = reply.model or name_of(response.get("model"))
    reply.time = extra.get("timestamp") or response.get("created") or reply.time
    if reply.calls:
        return False
    if action := fenced(reply.text):
        reply.texts, reply.calls = [action.thought], action.calls
    else:
        commands = (fields(made).get("command") for made in items(extra.get("actions")))
        reply.calls = [shell_call(as_text(command)) for command in commands]
    return bool(reply.calls)
