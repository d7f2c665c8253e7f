"""Join traces into conversations by their content, where no root span or session id does."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from loopfuse._values import as_text, canonical, parsed
from loopfuse.transcripts.history import digest
from loopfuse.transcripts.model import CallPart, Message, merged_reply

#: A shorter reply, such as a greeting, may well occur in unrelated conversations.
_DISTINCT_TEXT = 80


@dataclass(slots=True)
class _Request:
    conversation: str
    continued: bool = False


class Conversations:
    """The requests seen so far, by what a request that follows one of them would show of it."""

    def __init__(self) -> None:
        self._requests: dict[Hashable, list[_Request]] = defaultdict(list)

    def add(self, conversation: str, inputs: list[Message] | None, reply: Message | None) -> None:
        history = _history_key(inputs or [])
        keys: list[Hashable] = [("lost reply", history)]
        if reply:
            keys = [(_reply_key(reply), history)]
            if reply.calls or len(reply.text) >= _DISTINCT_TEXT:  # The history may get trimmed.
                keys.append(_reply_key(reply))
            keys += [key for call in reply.calls for key in _call_keys(call)]
        request = _Request(conversation)
        for key in keys:
            self._requests[key].append(request)

    def continued_by(self, inputs: list[Message]) -> str | None:
        """The conversation whose latest reply is the last one in these inputs."""
        end = len(inputs)
        while end and inputs[end - 1].role != "reply":
            end -= 1
        start = max(end - 1, 0)
        while start and inputs[start].continues(inputs[start - 1]):
            start -= 1
        # Where the provider keeps the history, a request has only the results.
        keys: list[Hashable] = [("id", r.id) for m in inputs[end:] for r in m.results if r.id]
        if end:
            reply = _reply_key(merged_reply(inputs[start:end], None, None, None))
            history = _history_key(inputs[:start])
            keys = [(reply, history), ("lost reply", history), reply, *keys]
        if request := self._find(keys):
            request.continued = True
        return request.conversation if request else None

    def caller_of(self, call: CallPart) -> str | None:
        """The conversation whose latest reply asked for this tool call."""
        request = self._find(_call_keys(call))
        return request.conversation if request else None

    def _find(self, keys: Sequence[Hashable]) -> _Request | None:
        for key in keys:
            requests = self._requests.get(key, [])
            while requests and requests[-1].continued:
                requests.pop()
            if requests:
                return requests[-1]
        return None


def is_prefix(before: list[Message], after: list[Message]) -> bool:
    return _history_key(before) == _history_key(after[: len(before)])


def _call_keys(call: CallPart) -> list[Hashable]:
    """From the surest to the loosest, since a tool's span may lack the id and the arguments."""
    keys: list[Hashable] = [("id", call.id)] if call.id else []
    return [*keys, ("call", call.name, digest(canonical(parsed(call.arguments)))), call.name]


def _reply_key(reply: Message) -> Hashable:
    return tuple(tuple(_call_keys(call)) for call in reply.calls) or digest(reply.text.strip())


def _history_key(messages: list[Message]) -> Hashable:
    """The length of a history, with its first prompt and its last message."""
    ends = [*[message for message in messages if message.role == "user"][:1], *messages[-1:]]
    parts = [[m.text, *(as_text([r.id, r.value], 500) for r in m.results)] for m in ends]
    return len(messages), *(digest(text) for texts in parts for text in texts)
