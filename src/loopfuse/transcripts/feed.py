"""Read a live agent's message list: all of it, or what is new since the last look."""

import re
from dataclasses import dataclass

import msgspec

from loopfuse.step import Step, Usage
from loopfuse.transcripts.align import REMEMBERED, Seen, align, remember
from loopfuse.transcripts.assemble import Assembler, Turn, assemble
from loopfuse.transcripts.events import Event
from loopfuse.transcripts.history import History, digest
from loopfuse.transcripts.message import Message
from loopfuse.transcripts.usage import estimate_tokens, read_usage

_SUMMARY = re.compile("summary|요약|要約|摘要|总结|總結", re.IGNORECASE)


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """How far a list has been read, in digests and counts. ``Cursor()`` is the start."""

    length: int = 0
    replies: tuple[Seen, ...] = ()
    tokens: int = 0
    """The size of the list up to and with the latest reply."""
    pending: bool = False
    """The latest reply has not been given as a step yet."""
    working: bool = False
    """The latest reply called tools, so it was not a person's turn to speak."""
    named: bool = False
    """The latest reply has an id of its own."""
    ids: tuple[int, ...] = ()
    heard: tuple[int, ...] = ()
    """The user messages after the latest reply."""
    prompts: tuple[int, ...] = ()
    """The first and the latest user messages, which callers keep when they summarise."""


@dataclass(frozen=True, slots=True)
class Update:
    cursor: Cursor
    events: list[Event]
    """Complete steps and prompts that were not given before. A step has usage, estimated if need
    be, unless it was given as `pending` earlier."""
    pending: Step | None = None
    """A reply, first seen now, whose results have not come."""


def read_messages(messages: object) -> list[Event]:
    """The steps and prompts of one provider's message list, of dicts or SDK objects."""
    history = History(messages)
    return assemble(history.between(0, history.length), strict=False)


def read_new(messages: object, cursor: Cursor) -> Update:
    """What a list holds beyond the cursor, also if it was trimmed, edited or summarised since."""
    history = History(messages)
    end = history.length
    while end and history[end - 1].piece == "lead":  # The rest of this reply is still to come.
        end -= 1
    if not end:
        return Update(cursor, [])
    kept, has_latest = align(history, cursor.replies) if cursor.replies else ((), True)
    after = kept[-1][0] + 1 if kept else _restart(history, cursor)
    resumes = cursor.pending and has_latest

    # Digests and sizes come first, because assembling changes the messages.
    replies = kept[:-1] + remember(history, range(after - 1 if kept else after, end))
    kept_tokens = cursor.tokens * after // (cursor.replies[-1][0] + 1) if kept else 0
    sizes, tokens = _sizes(history.between(after, end), kept_tokens)

    # The last known reply is read again: it decides what the messages after it are.
    start = history.reply_start(after - 1) if kept else after
    seal = [] if resumes else [Message("other")]  # No item may join a reply that was given.
    assembler = Assembler(history.between(start, after) + seal + history.between(after, end))
    turns, waits = assembler.turns, assembler.waits
    latest, heard = _ending(turns)
    working = bool(latest.calls) if latest else cursor.working

    events: list[Event] = []
    if kept:
        known = turns.pop(0)
        if not turns:
            waits = resumes and (waits or not working)
        if resumes and (turns or not waits):
            known.message.usage = None
            known.message.id = known.message.id if cursor.named else None
            events.append(known.event())
    fresh = _without_old(turns, cursor, has_latest, shrunk=end < cursor.length)

    ids, prompts, named, pending = cursor.ids, cursor.prompts, cursor.named, None
    for turn in fresh:
        message = turn.message
        if message.role != "reply":
            prompts = (*prompts[:2], *prompts[2:][-5:], digest(message.text))
            events.append(turn.event())
            continue
        ids = _note_id(message, ids)
        named = message.id is not None
        message.usage = read_usage(message.usage) or _estimate(message, sizes[id(message)])
        if waits and message is latest:
            pending = turn.step()
        else:
            events.append(turn.step())
    moved = Cursor(end, replies[-REMEMBERED:], tokens, waits, working, named, ids, heard, prompts)
    return Update(moved, events, pending)


def _restart(history: History, cursor: Cursor) -> int:
    """Where to read when no known reply is left, but forgotten ones may be: the last prompt."""
    if len(cursor.replies) < REMEMBERED:
        return 0
    messages = history.between(0, history.length)
    users = [n for n, m in enumerate(messages) if m.role == "user" and not m.results]
    return users[-1] if users and any(m.role == "reply" for m in messages[: users[-1]]) else 0


def _ending(turns: list[Turn]) -> tuple[Message | None, tuple[int, ...]]:
    """The last reply, and the digests of the prompts after it."""
    heard: list[int] = []
    for turn in reversed(turns):
        if turn.message.role == "reply":
            return turn.message, tuple(heard)
        heard.append(digest(turn.message.text))
    return None, tuple(heard)


def _without_old(turns: list[Turn], cursor: Cursor, has_latest: bool, shrunk: bool) -> list[Turn]:
    """Leave out the prompts that were given before, and a summary that stands for old turns."""
    old = [*cursor.heard] if has_latest else [*cursor.heard, *cursor.prompts]
    may_be_summary = shrunk or not has_latest
    fresh: list[Turn] = []
    for n, turn in enumerate(turns):
        message = turn.message
        says_summary = may_be_summary and _SUMMARY.search(message.text, 0, 300)
        if message.role == "reply":
            return fresh + turns[n + bool(says_summary and not has_latest and not message.calls) :]
        if (mark := digest(message.text)) in old:
            old.remove(mark)
        elif says_summary or (may_be_summary and cursor.working and not has_latest):
            may_be_summary = False
        else:
            fresh.append(turn)
    return fresh


def _note_id(reply: Message, ids: tuple[int, ...]) -> tuple[int, ...]:
    """Take away an id that an earlier reply had, since the two would count as one."""
    if reply.id is None:
        return ids
    if (mark := digest(reply.id)) in ids:
        reply.id = None
        return ids
    return (*ids[1 - REMEMBERED :], mark)


def _sizes(messages: list[Message], tokens: int) -> tuple[dict[int, int], int]:
    """The tokens before each message, by its identity, and up to the end of the last reply."""
    before, total = {}, tokens
    for message in messages:
        before[id(message)] = total
        total += _tokens(message)
        if message.role == "reply":
            tokens = total
    return before, tokens


def _tokens(message: Message) -> int:
    values = [*message.thoughts, *message.texts, *(result.value for result in message.results)]
    values += [part for call in message.calls for part in (call.name, call.arguments)]
    return sum(map(estimate_tokens, values))


def _estimate(reply: Message, before: int) -> Usage:
    return Usage(input_tokens=before, output_tokens=_tokens(reply), estimated=True)
