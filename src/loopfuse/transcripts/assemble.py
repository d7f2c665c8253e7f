"""Messages to steps and prompts: the logic that all formats share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from loopfuse._values import parsed
from loopfuse.errors import InputError
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts.blocks import is_ours
from loopfuse.transcripts.events import Event, Prompt
from loopfuse.transcripts.limits import MAX_CALLS
from loopfuse.transcripts.message import Call, Message, Result
from loopfuse.transcripts.times import read_time
from loopfuse.transcripts.usage import read_usage
from loopfuse.transcripts.written import find_action, find_outputs

_PLACEHOLDER = re.compile(r"\[\w{1,8} [0-9a-f]{12}\]")
_TAG = re.compile(r"\s{0,8}<([\w-]{1,64})>")


@dataclass(slots=True)
class Turn:
    """A prompt, or a reply with the results that have come, by the index of their call."""

    message: Message
    results: dict[int, Result] = field(default_factory=dict)

    def event(self, *, strict: bool = False) -> Event:
        if self.message.role == "reply":
            return self.step(strict=strict)
        message = self.message
        return Prompt(message.text, read_time(message.time, strict=strict), message.speaker)

    def step(self, *, strict: bool = False) -> Step:
        message = self.message
        if strict and len(message.calls) > MAX_CALLS:
            raise InputError(f"a step has over {MAX_CALLS:,} tool calls, which is the limit")
        calls = message.calls[:MAX_CALLS]
        text = "\n".join(message.thoughts + message.texts)
        if not calls and (action := find_action(message.text)) and action.sure:
            text, calls = "\n".join([*message.thoughts, action.thought]).strip(), action.calls
        return Step(
            text=text,
            calls=[_tool_call(call, self.results.get(n)) for n, call in enumerate(calls)],
            id=message.id,
            time=read_time(message.time, strict=strict),
            usage=read_usage(message.usage),
            model=message.model,
            speaker=message.speaker,
        )


def _tool_call(call: Call, result: Result | None) -> ToolCall:
    value, error = (result.value, result.error) if result else (None, None)
    arguments = parsed(call.arguments)
    return ToolCall(name=call.name, arguments=arguments, result=value, id=call.id, error=error)


class Assembler:
    """Takes messages in order, and pairs results with their calls."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self.turns: list[Turn] = []
        self._reply: Turn | None = None
        self._before = Message("other")
        self._waiting: dict[str, list[tuple[Turn, int]]] = {}
        self._actions_unmarked = False
        for message in messages:
            if message.role == "reply":
                self._add_reply(message)
            for result in message.results:
                self._add_result(result)
            if message.role == "user":
                self._add_user(message)
            self._before = message

    @property
    def waits(self) -> bool:
        """Whether the last turn is a reply that still waits for something."""
        reply = self._reply
        if reply is None:
            return False
        message = reply.message
        if message.calls:
            return len(reply.results) < min(len(message.calls), MAX_CALLS)
        return self._actions_unmarked or find_action(message.text) is not None

    def _add_reply(self, message: Message) -> None:
        if self._reply and message.joins(self._before):
            known = len(self._reply.message.calls)
            self._reply.message.absorb(message)
        else:
            known = 0
            self._reply = Turn(message)
            self.turns.append(self._reply)
        for n, call in enumerate(message.calls[: max(0, MAX_CALLS - known)], known):
            if call.id is not None:
                waiting = self._waiting.get(call.id)
                if not waiting or waiting[0][0] is not self._reply:  # Ids get used again.
                    waiting = self._waiting[call.id] = []
                waiting.append((self._reply, n))

    def _add_result(self, result: Result) -> None:
        if result.id in self._waiting:
            if waiting := self._waiting[result.id]:
                turn, n = waiting.pop(0)
                turn.results.setdefault(n, result)
            return
        reply = self._reply
        if reply is None:
            return
        if not reply.message.calls and result.id is None:
            self._take_written_calls(reply)
        calls = reply.message.calls[:MAX_CALLS]
        if len(reply.results) == len(calls):
            return
        # Without an id on both sides, the tool's name decides, and then the order.
        free = [
            n for n, c in enumerate(calls) if n not in reply.results and not (c.id and result.id)
        ]
        if free:
            reply.results[next((n for n in free if calls[n].name == result.name), free[0])] = result

    def _take_written_calls(self, reply: Turn) -> None:
        """Output has come for a reply without calls, so its text was the action."""
        message = reply.message
        action = find_action(message.text)
        self._actions_unmarked = action is None
        message.calls = action.calls if action else [Call("action", message.text)]
        message.texts = [action.thought] if action and action.thought else []

    def _add_user(self, message: Message) -> None:
        texts = [text for text in message.texts if not is_ours(text)]
        if message.results or self._before.results:
            # What rides along with results: screenshots, and the harness's tagged notes.
            texts = [text for text in texts if not (_PLACEHOLDER.fullmatch(text) or tagged(text))]
        if not texts or (not message.results and is_ours(message.texts[0])):
            return
        message.texts = texts
        if outputs := self._outputs_in(message.text):
            for output in outputs:
                self._add_result(Result(output))
        else:
            self._reply, self._actions_unmarked = None, False
            self.turns.append(Turn(message))

    def _outputs_in(self, text: str) -> list[str]:
        if self._reply is None:
            return []
        reply = self._reply.message
        action = None if reply.calls else find_action(reply.text)
        outputs = find_outputs(text, after_action=action is not None)
        return outputs or ([text] if action and action.sure else [])


def tagged(text: str) -> bool:
    """Whether a text is wrapped in tags, as what a harness adds in the user's name is."""
    match = _TAG.match(text)
    return match is not None and text.rstrip().endswith(f"</{match[1]}>")


def assemble(messages: Iterable[Message], *, strict: bool = True) -> list[Event]:
    """The events of a whole conversation."""
    turns = Assembler(messages).turns
    ids = set()
    for turn in turns:
        if turn.message.id in ids:  # Two replies under one id would count as one.
            turn.message.id = None
        ids.add(turn.message.id)
    return [turn.event(strict=strict) for turn in turns]
