"""SWE-agent trajectories. ``history`` repeats the steps, and is read only for the task."""

from loopfuse._values import Fields, as_text, fields, items
from loopfuse.transcripts.blocks import read_content, result_value
from loopfuse.transcripts.formats.chat import read_call
from loopfuse.transcripts.limits import few_enough
from loopfuse.transcripts.message import Conversation, Message, Result
from loopfuse.transcripts.written import shell_call


def matches(record: Fields) -> bool:
    return any("action" in fields(step) for step in items(record.get("trajectory"))[:1])


def read(record: Fields) -> list[Conversation]:
    history = [
        entry for entry in map(fields, items(record.get("history"))) if not entry.get("is_demo")
    ]
    task = Message("user")
    read_content(task, next((e.get("content") for e in history if e.get("role") == "user"), None))
    # With function calling, only the history has the call that an action was made from.
    calls = {as_text(entry.get("action")): items(entry.get("tool_calls")) for entry in history}
    messages = [task]
    for step in map(fields, few_enough(items(record.get("trajectory")))):
        message = Message("reply", time=step.get("timestamp"))
        read_content(message, as_text(step.get("thought") or "").strip())
        if action := as_text(step.get("action") or ""):
            made = calls.get(action)
            message.calls = [read_call(made[0]) if made else shell_call(action)]
            message.calls[0].id = None
            if step.get("observation") is not None:
                message.results = [Result(result_value(step["observation"]))]
        messages.append(message)
    return [(None, messages)]
