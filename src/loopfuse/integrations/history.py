"""Act on verdicts in a loop written by hand on the OpenAI or Anthropic client."""

from typing import Any

from loopfuse._values import fields, items, parsed
from loopfuse.errors import InputError
from loopfuse.session import Session
from loopfuse.step import ToolCall
from loopfuse.transcripts import Cursor, read_new
from loopfuse.transcripts.formats.chat import read_call
from loopfuse.verdict import MARK, Action, LoopDetected, Verdict


def enforce(verdict: Verdict, messages: list[Any]) -> bool:
    """Add a nudge to an OpenAI chat, Responses or Anthropic history, and say whether it did.

    A stop raises ``LoopDetected``. In watch-only mode nothing happens.
    """
    if not verdict.enforced or verdict.action is Action.CONTINUE:
        return False
    if verdict.action is Action.STOP:
        raise LoopDetected(verdict)
    waiting = read_new(messages, Cursor()).pending
    if waiting and any(call.id for call in waiting.calls):
        raise InputError("a nudge cannot stand between calls and results: add the results first")
    last = fields(messages[-1]) if messages else {}
    blocks = items(last.get("content"))
    if any(fields(block).get("type") == "tool_result" for block in blocks):
        # Anthropic's results are a user message, in which text must come after them.
        messages[-1] = {**last, "content": [*blocks, {"type": "text", "text": verdict.message}]}
    else:
        messages.append({"role": "user", "content": verdict.message})
    return True


def refusal(session: Session, call: object) -> str | None:
    """What to give the model as a call's result instead of running it; ``None`` to run it.

    ``call`` is a ``ToolCall``, or a provider's tool call as a dict or an object.
    """
    if not isinstance(call, ToolCall):
        if not (fields(call).keys() & {"name", "function", "custom"}):
            raise InputError(f"refusal takes one tool call, not this {type(call).__name__}")
        made = read_call(call)
        call = ToolCall(name=made.name, arguments=parsed(made.arguments))
    verdict = session.check(call)
    if not verdict.enforced or verdict.action is Action.CONTINUE:
        return None
    # A stopped call gets a result too, since providers refuse a history with an unanswered call.
    return verdict.message if verdict.action is Action.NUDGE else f"{MARK} {verdict.message}"
