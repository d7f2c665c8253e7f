"""A live agent's message list, read only where it is looked at."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xxhash

from loopfuse._values import as_text, first, items
from loopfuse.errors import InputError
from loopfuse.transcripts.dialects import read_message
from loopfuse.transcripts.message import Message
from loopfuse.verdict import MARK

_UNKNOWN = Message("other")
_EDGE = 2048


def digest(text: str) -> int:
    """Tells texts apart by their length and their ends, in constant time."""
    ends = text if len(text) <= 2 * _EDGE else text[:_EDGE] + text[-_EDGE:]
    return xxhash.xxh32_intdigest(ends.encode(errors="replace"), len(text))


def _gist(value: object) -> str:
    return as_text(value, 500)


class History:
    """Positions are those of the caller's list. What is no message reads as a system message."""

    def __init__(self, messages: Any) -> None:
        if not isinstance(messages, list):
            messages = _as_list(messages)
        self._raw: list[object] = messages
        self._read: dict[int, Message] = {}
        self._said: dict[int, int | None] = {}
        self.length = len(messages)
        if messages and all(self[n] is _UNKNOWN for n in reversed(range(self.length))):
            raise InputError(
                "found no message: expected a list of OpenAI, Anthropic, Gemini or LangChain "
                'messages, such as {"role": "assistant", "content": "..."}'
            )

    def __getitem__(self, position: int) -> Message:
        message = self._read.get(position)
        if message is None:
            try:
                message = read_message(self._raw[position]) or _UNKNOWN
            except Exception:  # The host's objects may raise anything, and the host must go on.
                message = _UNKNOWN
            self._read[position] = message
        return message

    def between(self, start: int, end: int) -> list[Message]:
        return [self[position] for position in range(start, end)]

    def said(self, position: int) -> int | None:
        """A digest of the reply here, from what stays when callers convert it or cut it down."""
        if position in self._said:
            return self._said[position]
        said = None
        if 0 <= position < self.length and (message := self[position]).role == "reply":
            if message.calls and (call := message.calls[-1]).id:
                said = digest(f"{call.id} {call.name} {_gist(call.arguments)}")
            elif message.piece != "lead" or self._is_left_alone(position):
                calls = (f"{call.name} {_gist(call.arguments)}" for call in message.calls)
                said = digest(" ".join([*message.texts, *calls]))
        self._said[position] = said
        return said

    def _is_left_alone(self, position: int) -> bool:
        """Whether the reply that this item leads into never came."""
        return position + 1 < self.length and not self[position + 1].joins(self[position])

    def context(self, position: int) -> int:
        """A digest of what else tells this reply from its repeats. Callers may edit all of it."""
        reply = self[position]
        parts = [_gist(part) for part in (reply.id, reply.time) if part is not None]
        parts += reply.texts
        for after in range(position + 1, self.length):
            message = self[after]
            if message.role == "reply":
                break
            parts += [_gist(result.value) for result in message.results] or message.texts
        return digest(
            " ".join([part[:_EDGE].partition(MARK)[0].rstrip() for part in parts]).strip()
        )

    def replies_before(self, end: int) -> Iterator[int]:
        """The positions of the replies before this one, the nearest first."""
        return (n for n in range(min(end, self.length) - 1, -1, -1) if self.said(n) is not None)

    def reply_start(self, position: int) -> int:
        """Where the reply begins that this item is a part of."""
        while position and self[position].piece and self[position].joins(self[position - 1]):
            position -= 1
        return position


def _as_list(messages: Any) -> list[object]:
    if isinstance(messages, Mapping):
        return items(first(messages, "messages", "contents", "input")) or [messages]
    is_one = hasattr(messages, "__pydantic_fields__") or isinstance(messages, str | bytes)
    return list(messages) if isinstance(messages, Iterable) and not is_one else [messages]
