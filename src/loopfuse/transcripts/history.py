"""A live agent's message list, and where the replies that were read last time now lie in it."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import xxhash

from loopfuse._values import as_text, first, items
from loopfuse._values.nudges import without_nudge
from loopfuse.transcripts.model import Message
from loopfuse.transcripts.parse import require_message

#: A reply that has been read: its position, its reply digest and its context digest.
Anchor = tuple[int, int, int]
#: How many of the latest replies are remembered.
MAX_ANCHORS = 32
_MAX_SHIFT = 256
_EDGE = 2048


def digest(text: str) -> int:
    """Hash the length and both ends of a text, in constant time."""
    ends = text if len(text) <= 2 * _EDGE else text[:_EDGE] + text[-_EDGE:]
    return xxhash.xxh32_intdigest(ends.encode(errors="replace"), len(text))


def _abridged(value: object) -> str:
    return as_text(value, 500)


class History:
    """Parses the caller's list lazily. An item that cannot be read raises `InputError`."""

    def __init__(self, messages: Any) -> None:
        self._raw = as_list(messages)
        self._parsed: dict[int, Message] = {}
        self._digests: dict[int, int | None] = {}
        self.length = len(self._raw)

    def __getitem__(self, position: int) -> Message:
        if position not in self._parsed:
            raw = self._raw[position]
            if position == 0 and self.length > 1 and isinstance(raw, str):
                raw = {"role": "user", "content": raw}  # Gemini and LangChain take a bare prompt.
            self._parsed[position] = require_message(raw, position + 1)
        return self._parsed[position]

    def between(self, start: int, end: int) -> list[Message]:
        return [self[position] for position in range(start, end)]

    def reply_start(self, position: int) -> int:
        """The position of the first fragment of the reply at this position."""
        while position and self[position].fragment and self[position].continues(self[position - 1]):
            position -= 1
        return position

    def anchors(self, positions: Iterable[int]) -> tuple[Anchor, ...]:
        """Anchors for the latest replies among these positions."""
        replies = [(n, reply) for n in positions if (reply := self._reply_digest(n)) is not None]
        return tuple([(n, reply, self._context_digest(n)) for n, reply in replies[-MAX_ANCHORS:]])

    def align(self, anchors: tuple[Anchor, ...]) -> tuple[tuple[Anchor, ...], bool]:
        """The anchors at their new positions, and whether the latest is still among them."""
        latest = anchors[-1][0]
        nearest = min(latest, self.length - 1)
        for position in range(nearest, max(-1, nearest - _MAX_SHIFT), -1):
            if kept := self._align_shifted(anchors, latest - position):
                return kept, True
        return self._align_edited(anchors)

    def _align_shifted(self, anchors: tuple[Anchor, ...], shift: int) -> tuple[Anchor, ...]:
        """The anchors that remain if the list has only grown and lost ``shift`` earlier messages.

        The latest anchor alone would also match a loop that shifted by one round, so the oldest
        anchor and the last one that differs from the latest are compared too.
        """
        last = len(anchors) - 1
        if not self._matches(anchors, last, shift):
            return ()
        oldest = 0
        while shift and self._reply_digest(anchors[oldest][0] - shift) is None:
            oldest += 1
        if oldest and next(self._replies_before(anchors[oldest][0] - shift), None) is not None:
            return ()
        other = last
        while other > oldest and anchors[other][1:] == anchors[last][1:]:
            other -= 1
        if not (self._matches(anchors, other, shift) and self._matches(anchors, oldest, shift)):
            return ()
        kept = anchors[oldest:]
        return tuple((n - shift, reply, context) for n, reply, context in kept) if shift else kept

    def _matches(self, anchors: tuple[Anchor, ...], index: int, shift: int) -> bool:
        position, reply, context = anchors[index]
        if self._reply_digest(position - shift) != reply:
            return False
        later = [anchor[2] for anchor in anchors[index + 1 :] if anchor[1] == reply]
        if not later or (now := self._context_digest(position - shift)) == context:
            return True
        # Callers edit results. But the context of a later repeat means that the shift is wrong.
        return now not in later

    def _align_edited(self, anchors: tuple[Anchor, ...]) -> tuple[tuple[Anchor, ...], bool]:
        """After any other edit, find the shortest prefix of the list that holds most anchors."""
        masks: dict[int | None, int] = {}
        for index, (_, reply, _) in enumerate(anchors):
            masks[reply] = masks.get(reply, 0) | 1 << index
        everything = (1 << len(anchors)) - 1
        replies = self._replies_before(self.length)
        while chunk := sorted(islice(replies, MAX_ANCHORS)):
            # The longest common subsequence, bit-parallel (Hyyrö, 2004): each zero bit is a match.
            row, matches, end = everything, 0, 0
            for count, position in enumerate(chunk, 1):
                hits = row & masks.get(self._reply_digest(position), 0)
                row = ((row + hits) | (row - hits)) & everything
                if (now := len(anchors) - row.bit_count()) > matches:
                    matches, end = now, count
            if matches:
                kept = self.anchors(chunk[:end])
                return kept, kept[-1][1] == anchors[-1][1]
        return (), False

    def _replies_before(self, end: int) -> Iterator[int]:
        """The positions of the replies before ``end``, the nearest first."""
        positions = reversed(range(min(end, self.length)))
        return (n for n in positions if self._reply_digest(n) is not None)

    def _reply_digest(self, position: int) -> int | None:
        """Hash the parts of a reply that survive conversion and trimming. None for other items."""
        if position in self._digests:
            return self._digests[position]
        found = None
        if 0 <= position < self.length and (message := self[position]).role == "reply":
            if message.calls and (call := message.calls[-1]).id:
                found = digest(f"{call.id} {call.name} {_abridged(call.arguments)}")
            elif message.fragment != "preamble" or self._is_orphaned(position):
                calls = (f"{call.name} {_abridged(call.arguments)}" for call in message.calls)
                found = digest(" ".join([*message.texts, *calls]))
        self._digests[position] = found
        return found

    def _is_orphaned(self, position: int) -> bool:
        """Whether this preamble is followed by something other than the rest of its reply."""
        return position + 1 < self.length and not self[position + 1].continues(self[position])

    def _context_digest(self, position: int) -> int:
        """Hash what else tells a reply from its repeats: its id, time, text and results."""
        reply = self[position]
        parts = [_abridged(part) for part in (reply.id, reply.time) if part is not None]
        parts += reply.texts
        for after in range(position + 1, self.length):
            message = self[after]
            if message.role == "reply":
                break
            parts += [_abridged(result.value) for result in message.results] or message.texts
        without_nudges = [without_nudge(part)[:_EDGE].rstrip() for part in parts]
        return digest(" ".join(without_nudges).strip())


def as_list(messages: Any) -> list[object]:
    """The messages of a list, a request body or any iterable, or a single message as a list."""
    if isinstance(messages, list):
        return messages
    if isinstance(messages, Mapping):
        return items(first(messages, "messages", "contents", "input")) or [messages]
    is_one = hasattr(messages, "__pydantic_fields__") or isinstance(messages, str | bytes)
    return list(messages) if isinstance(messages, Iterable) and not is_one else [messages]
