"""Turn parsed messages into steps and prompts. All formats share this logic."""

import re
from collections.abc import Iterable
from dataclasses import replace

from loopfuse._values import as_text, parsed
from loopfuse._values.nudges import is_nudge
from loopfuse.errors import InputError
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts.limits import MAX_CALLS
from loopfuse.transcripts.model import CallPart, Event, Message, Prompt, ResultPart
from loopfuse.transcripts.text_calls import find_action, find_outputs
from loopfuse.transcripts.times import read_time
from loopfuse.transcripts.usage import read_usage

_PLACEHOLDER = re.compile(r"\[\w{1,8} [0-9a-f]{12}\]")
_TAG = re.compile(r"\s{0,8}<([\w-]{1,64})>")


def assemble(messages: Iterable[Message], *, strict: bool = True) -> list[Event]:
    """The events of a whole conversation."""
    assembled = Assembler(messages).messages
    ids = set()
    for message in assembled:
        if message.id in ids:  # A session would count two replies with the same id as one.
            message.id = None
        ids.add(message.id)
    return [to_event(message, strict=strict) for message in assembled]


def to_event(message: Message, *, strict: bool = False) -> Event:
    if message.role != "reply":
        return Prompt(message.text, read_time(message.time, strict=strict), message.speaker)
    if strict and len(message.calls) > MAX_CALLS:
        raise InputError(f"a step has over {MAX_CALLS:,} tool calls, which is the limit")
    calls = message.calls[:MAX_CALLS]
    text = "\n".join(message.thoughts + message.texts)
    if not calls and (action := find_action(message.text)) and action.unambiguous:
        text, calls = "\n".join([*message.thoughts, action.thought]).strip(), action.calls
    return Step(
        text=text,
        calls=list(map(_tool_call, calls)),
        id=message.id,
        time=read_time(message.time, strict=strict),
        usage=read_usage(message.usage),
        model=message.model,
        speaker=message.speaker,
    )


def _tool_call(call: CallPart) -> ToolCall:
    value, error = (call.result.value, call.result.error) if call.result else (None, None)
    arguments = parsed(call.arguments)
    return ToolCall(name=call.name, arguments=arguments, result=value, id=call.id, error=error)


class Assembler:
    """Reduces messages, in place, to prompts and whole replies whose calls hold their results."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self.messages: list[Message] = []
        self._reply: Message | None = None
        self._previous = Message("other")
        self._unanswered: dict[str, tuple[Message, list[CallPart]]] = {}
        self._text_is_action = False
        for message in messages:
            if message.problem:
                raise InputError(f"a message cannot be read: {message.problem}")
            if message.aside:
                continue
            if message.role == "reply":
                self._add_reply(message)
            for result in message.results:
                self._add_result(result)
            if message.role == "user":
                self._add_user(message)
            self._previous = message

    @property
    def awaits_results(self) -> bool:
        """Whether the last message is a reply whose results have not all come."""
        reply = self._reply
        if reply is None:
            return False
        if reply.calls:
            return not all(call.result for call in reply.calls[:MAX_CALLS])
        return self._text_is_action or find_action(reply.text) is not None

    def _add_reply(self, message: Message) -> None:
        if self._reply and message.continues(self._previous):
            known = len(self._reply.calls)
            self._reply.merge(message)
        else:
            known, self._reply = 0, message
            self.messages.append(message)
        for call in self._reply.calls[known:MAX_CALLS]:
            if call.id is not None:
                owner, calls = self._unanswered.get(call.id, (None, []))
                if owner is not self._reply:  # A reply that reuses an id takes it over.
                    _, calls = self._unanswered[call.id] = self._reply, []
                calls.append(call)

    def _add_result(self, result: ResultPart) -> None:
        if result.id in self._unanswered:
            if calls := self._unanswered[result.id][1]:
                call = calls.pop(0)
                call.result = call.result or result
        elif result.shared and self._reply and self._reply.calls:
            for call in self._reply.calls[:MAX_CALLS]:
                _extend_result(call, result)
        elif reply := self._reply:
            if not reply.calls and result.id is None:
                # Output has come for a reply without calls, so its text was the action.
                action = find_action(reply.text)
                self._text_is_action = action is None
                reply.calls = action.calls if action else [CallPart("action", reply.text)]
                reply.texts = [action.thought] if action and action.thought else []
            # Without an id on both sides, the tool's name decides, and then the order.
            free = [c for c in reply.calls[:MAX_CALLS] if not (c.result or (c.id and result.id))]
            if free:
                next((call for call in free if call.name == result.name), free[0]).result = result

    def _add_user(self, message: Message) -> None:
        texts = [text for text in message.texts if not is_nudge(text)]
        if message.results or self._previous.results or self._previous.fragment == "calls":
            # Screenshots that come with results are part of them, and tagged notes are no prompts.
            media = "\n".join(filter(_PLACEHOLDER.fullmatch, texts))
            if media and self._reply and self._reply.calls:
                _extend_result(self._reply.calls[:MAX_CALLS][-1], ResultPart(media))
            texts = [t for t in texts if not (_PLACEHOLDER.fullmatch(t) or is_tagged(t))]
        if not texts or (not message.results and is_nudge(message.texts[0])):
            return
        message.texts = texts
        if self._reply and (outputs := find_outputs(message.text, self._reply)):
            for output in outputs:
                self._add_result(ResultPart(output))
        else:
            self._reply, self._text_is_action = None, False
            self.messages.append(message)


def _extend_result(call: CallPart, more: ResultPart) -> None:
    if before := call.result:
        texts = [as_text(part.value) for part in (before, more) if part.value is not None]
        more = replace(before, value="\n".join(texts), error=before.error or more.error)
    call.result = more


def is_tagged(text: str) -> bool:
    """Whether a text is wrapped in tags, which is how harnesses add notes to user messages."""
    match = _TAG.match(text)
    return match is not None and text.rstrip().endswith(f"</{match[1]}>")
