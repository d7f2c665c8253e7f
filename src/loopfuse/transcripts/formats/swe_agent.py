"""Trajectories of SWE-agent and mini-swe-agent."""

from loopfuse._values import Fields, as_text, fields, items, name_of
from loopfuse.transcripts.assemble import assemble
from loopfuse.transcripts.blocks import read_content, result_value
from loopfuse.transcripts.formats.chat import read_call
from loopfuse.transcripts.limits import check_length
from loopfuse.transcripts.model import Message, ResultPart, Run
from loopfuse.transcripts.parse import parse_messages
from loopfuse.transcripts.text_calls import find_shell_block, shell_call


def matches(record: Fields) -> bool:
    return any("action" in fields(step) for step in items(record.get("trajectory"))[:1])


def read(record: Fields) -> list[Run]:
    """The steps are in ``trajectory``. ``history`` repeats them, and adds the task."""
    history = [
        entry for entry in map(fields, items(record.get("history"))) if not entry.get("is_demo")
    ]
    task = Message("user")
    read_content(task, next((e.get("content") for e in history if e.get("role") == "user"), None))
    # With function calling, only the history has the call that an action was made from.
    calls = {as_text(entry.get("action")): items(entry.get("tool_calls")) for entry in history}
    messages = [task]
    for step in map(fields, check_length(items(record.get("trajectory")))):
        message = Message("reply", time=step.get("timestamp"))
        read_content(message, as_text(step.get("thought") or "").strip())
        if action := as_text(step.get("action") or ""):
            made = calls.get(action)
            message.calls = [read_call(made[0]) if made else shell_call(action)]
            message.calls[0].id = None
            if step.get("observation") is not None:
                message.results = [ResultPart(result_value(step["observation"]))]
        messages.append(message)
    return [Run("", assemble(messages))]


def matches_mini(record: Fields) -> bool:
    return (name_of(record.get("trajectory_format")) or "").startswith("mini-swe-agent")


def read_mini(record: Fields) -> list[Run]:
    """mini-swe-agent keeps chat messages, in which the user message after a command is output."""
    sources = [s for s in map(fields, items(record.get("messages"))) if s.get("role") != "exit"]
    messages = parse_messages(sources)
    waits = False
    for source, message in zip(sources, messages, strict=True):
        if message.role == "user" and waits and not message.results:
            message.results, message.texts = [ResultPart(message.text)], []
        waits = message.role == "reply" and _read_mini_reply(message, fields(source.get("extra")))
    return [Run(name_of(record.get("instance_id")) or "", assemble(messages))]


def _read_mini_reply(reply: Message, extra: Fields) -> bool:
    """Add what the harness noted. True if the reply ran a command that it wrote as text."""
    response = fields(extra.get("response"))
    reply.id = reply.id or name_of(response.get("id"))
    reply.usage = reply.usage or response.get("usage")
    reply.model = reply.model or name_of(response.get("model"))
    reply.time = extra.get("timestamp") or response.get("created") or reply.time
    if reply.calls:
        return False
    if action := find_shell_block(reply.text):
        reply.texts, reply.calls = [action.thought], action.calls
    else:
        commands = (fields(made).get("command") for made in items(extra.get("actions")))
        reply.calls = [shell_call(as_text(command)) for command in commands]
    return bool(reply.calls)
