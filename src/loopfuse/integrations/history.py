"""Act on verdicts in a loop written by hand on a provider's client."""

from typing import Any

from loopfuse._values import fields, parsed
from loopfuse.errors import InputError
from loopfuse.integrations.nudges import nudged_end
from loopfuse.session import Session
from loopfuse.step import ToolCall
from loopfuse.transcripts import Cursor, read_new
from loopfuse.transcripts.formats.chat import read_call
from loopfuse.transcripts.parse import parse_message
from loopfuse.verdict import MARK, Action, LoopDetected, Verdict


def enforce(verdict: Verdict, messages: list[Any]) -> bool:
    """Add a nudge to a history, inside its last tool result if it ends with one. True if it did.

    Only the list changes: the last message is replaced by a copy. A stop raises ``LoopDetected``.
    In watch-only mode nothing happens.
    """
    if not isinstance(messages, list):
        raise InputError(f"enforce takes a list of messages, not {type(messages).__name__}")
    if not verdict.enforced or verdict.action is Action.CONTINUE:
        return False
    if verdict.action is Action.STOP:
        raise LoopDetected(verdict)
    waiting = read_new(messages, Cursor()).pending
    if waiting and (any(call.id for call in waiting.calls) or _has_calls(messages[-1])):
        raise InputError("a nudge cannot stand between calls and results: add the results first")
    messages[-1:] = nudged_end(messages, verdict.message)
    return True


def _has_calls(message: object) -> bool:
    """Whether a message holds calls or results, not just text. Gemini's may have no ids."""
    parsed_message = parse_message(message)
    return bool(parsed_message and (parsed_message.calls or parsed_message.results))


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
