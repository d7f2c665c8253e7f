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
from loopfuse.transcripts.values import as_text

_SUMMARY = re.compile("summary|요약|要約|摘要|总结|總結", re.IGNORECASE)
_TOKENS_PER_MESSAGE = 4
_PROMPTS = 8


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """How far a list has been read, in digests and counts. ``Cursor()`` is the start."""

    length: int = 0
    replies: tuple[Seen, ...] = ()
    pending: bool = False
    """The latest reply has not been given as a step yet."""
    working: bool = False
    """The latest reply called tools, so it was not a person's turn to speak."""
    heard: tuple[int, ...] = ()
    """The user messages after the latest reply."""
    prompts: tuple[int, ...] = ()
    """The first and the latest user messages, which callers keep when they summarise."""
    ids: tuple[int, ...] = ()
    tokens: int = 0
    """The size of the list up to and with the latest reply."""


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
    return assemble(History(messages).since(0), strict=False)


def read_new(messages: object, cursor: Cursor) -> Update:
    """What a list holds beyond the cursor, also if it was trimmed, edited or summarised since."""
    history = History(messages)
    if not history.length:
        return Update(cursor, [])
    kept, has_latest = align(history, cursor.replies) if cursor.replies else ((), True)
    after = kept[-1][0] + 1 if kept else _unknown_start(history, cursor)
    resumes = bool(kept) and has_latest and cursor.pending
    start = after
    # The latest reply is read again, since it decides what the messages after it are.
    if kept and (resumes or (after < history.length and history[after].role != "reply")):
        start = history.reply_start(after - 1)
    elif kept and after == history.length:
        return Update(_moved(cursor, history, kept, has_latest), [])

    # All digests and sizes are taken first: assembling changes the messages.
    replies = (kept[:-1] + remember(history, range(after - bool(kept), history.length)))[
        -REMEMBERED:
    ]
    tokens = _size_of_kept(cursor, after) if kept else 0
    sizes, tokens = _sizes(history, after, tokens)
    assembler = Assembler(history.since(start))
    turns = assembler.turns
    working = next((bool(t.message.calls) for t in turns[::-1] if t.message.role == "reply"), None)
    heard = _prompts_at_end(turns)
    unfinished = turns.pop() if assembler.unfinished else None
    if resumes and not turns:
        return Update(msgspec.structs.replace(cursor, length=history.length, replies=replies), [])

    events: list[Event] = []
    if start < after:
        old = turns.pop(0) if turns else None
        if old is None:
            unfinished = None
        elif resumes:
            old.message.usage = None
            old.message.id = old.message.id if cursor.ids[-1:] != (0,) else None
            events.append(old.event())
    if unfinished and unfinished.message.piece == "lead" and not unfinished.message.calls:
        unfinished = None if not replies or replies[-1][0] < after else unfinished
    reshaped = not has_latest or history.length < cursor.length
    fresh = _without_old_prompts(turns, cursor, has_latest) if reshaped or cursor.heard else turns

    ids, prompts = cursor.ids, cursor.prompts
    for turn in [*fresh, unfinished] if unfinished else fresh:
        message = turn.message
        if message.role == "reply":
            ids = _note_id(message, ids)
            message.usage = read_usage(message.usage) or _estimate(message, sizes[id(message)])
        else:
            prompts = (*prompts[:2], *prompts[2:][3 - _PROMPTS :], digest(message.text))
        events.append(turn.event())
    pending = events.pop() if unfinished else None
    assert pending is None or isinstance(pending, Step)
    working = cursor.working if working is None else working
    moved = Cursor(history.length, replies, bool(pending), working, heard, prompts, ids, tokens)
    return Update(moved, events, pending)


def _moved(cursor: Cursor, history: History, kept: tuple[Seen, ...], has_latest: bool) -> Cursor:
    tokens = _size_of_kept(cursor, kept[-1][0] + 1)
    return msgspec.structs.replace(
        cursor, length=history.length, replies=kept, pending=False, heard=(), tokens=tokens
    )


def _unknown_start(history: History, cursor: Cursor) -> int:
    """With no known reply left, those before the last user message may be forgotten ones."""
    if len(cursor.replies) < REMEMBERED:
        return 0
    messages = history.since(0)
    users = [n for n, m in enumerate(messages) if m.role == "user" and not m.results]
    return users[-1] if users and any(m.role == "reply" for m in messages[: users[-1]]) else 0


def _size_of_kept(cursor: Cursor, count: int) -> int:
    return cursor.tokens * count // (cursor.replies[-1][0] + 1)


def _sizes(history: History, start: int, tokens: int) -> tuple[dict[int, int], int]:
    """The tokens before each new reply, and up to the end of the last one."""
    before, total = {}, tokens
    for message in history.since(start):
        before[id(message)] = total
        total += _tokens(message)
        if message.role == "reply" and message.piece != "lead":
            tokens = total
    return before, tokens


def _tokens(message: Message) -> int:
    texts = message.texts + message.thoughts
    texts += [call.name + as_text(call.arguments) for call in message.calls]
    texts += [as_text(result.value) for result in message.results]
    return _TOKENS_PER_MESSAGE + sum(map(estimate_tokens, texts))


def _estimate(reply: Message, before: int) -> Usage:
    return Usage(input_tokens=before, output_tokens=_tokens(reply), estimated=True)


def _note_id(reply: Message, ids: tuple[int, ...]) -> tuple[int, ...]:
    """Take away an id that an earlier reply had, since the two would count as one."""
    if reply.id is None:
        return ids
    mark = digest(reply.id) or 1
    if mark in ids:
        reply.id = None
        return (*(known for known in ids if known and known != mark), mark, 0)
    return (*ids[1 - REMEMBERED :], mark)


def _prompts_at_end(turns: list[Turn]) -> tuple[int, ...]:
    heard = []
    for turn in reversed(turns):
        if turn.message.role == "reply":
            break
        heard.append(digest(turn.message.text))
    return tuple(heard)


def _without_old_prompts(turns: list[Turn], cursor: Cursor, has_latest: bool) -> list[Turn]:
    old = list(cursor.heard) if has_latest else [*cursor.heard, *cursor.prompts]
    fresh = []
    may_be_summary = not has_latest
    for n, turn in enumerate(turns):
        message = turn.message
        if message.role == "reply":
            return fresh + turns[n:]
        if (mark := digest(message.text)) in old:
            old.remove(mark)
        elif may_be_summary and (cursor.working or _SUMMARY.search(message.text, 0, 300)):
            may_be_summary = False
        else:
            fresh.append(turn)
    return fresh
