"""Read a live agent's message list: all of it, or what is new since it was last read."""

import re
from dataclasses import dataclass
from itertools import takewhile

import msgspec

from loopfuse.step import Step, Usage
from loopfuse.transcripts.assemble import Assembler, assemble, to_event
from loopfuse.transcripts.history import MAX_ANCHORS, Anchor, History, as_list, digest
from loopfuse.transcripts.model import Event, Message
from loopfuse.transcripts.parse import parse_messages
from loopfuse.transcripts.usage import estimate_tokens, read_usage

_SUMMARY = re.compile("summary|요약|要約|摘要|总结|總結", re.IGNORECASE)


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """How far a list has been read, in digests and counts. ``Cursor()`` is the start."""

    # Sessions store these fields by position.
    length: int = 0
    anchors: tuple[Anchor, ...] = ()
    tokens: int = 0
    """The size of the list up to the end of the latest reply."""
    pending: bool = False
    """The latest reply has not been returned as a complete step yet."""
    called_tools: bool = False
    """The latest reply called tools, so it was not a person's turn to speak."""
    has_id: bool = False
    """The latest reply has an id that no earlier reply had."""
    ids: tuple[int, ...] = ()
    trailing_prompts: tuple[int, ...] = ()
    """The user messages after the latest reply."""
    prompts: tuple[int, ...] = ()
    """The first and the latest user messages, which callers keep when they summarise."""


@dataclass(frozen=True, slots=True)
class Update:
    cursor: Cursor
    events: list[Event]
    """Complete steps and prompts that were not returned before. A step has usage, estimated if
    need be, unless it was returned as `pending` earlier."""
    pending: Step | None = None
    """A new reply whose results have not come."""


def read_messages(messages: object, *, strict: bool = False) -> list[Event]:
    """The events of a provider's messages. Raises `InputError` if one of them cannot be read.

    With ``strict``, as for files, so do an unreadable timestamp and input past the limits.
    """
    if strict:
        return assemble(parse_messages(as_list(messages)))
    history = History(messages)
    return assemble(history.between(0, history.length), strict=False)


def read_new(messages: object, cursor: Cursor) -> Update:
    """What a list holds beyond the cursor, even if it was trimmed, edited or summarised since."""
    history = History(messages)
    end = history.length
    while end and history[end - 1].fragment == "preamble":  # The rest of the reply is to come.
        end -= 1
    if not end:
        return Update(cursor, [])
    kept, has_latest = history.align(cursor.anchors) if cursor.anchors else ((), True)
    after = kept[-1][0] + 1 if kept else _restart_position(history, cursor)
    resumes = cursor.pending and has_latest
    unread = history.between(after, end)

    # Digests and sizes come first, because assembling changes the messages.
    anchors = kept[:-1] + history.anchors(range(after - 1 if kept else after, end))
    tokens = total = cursor.tokens * after // (cursor.anchors[-1][0] + 1) if kept else 0
    input_tokens = {}
    for message in unread:
        input_tokens[id(message)] = total
        total += _tokens(message)
        tokens = total if message.role == "reply" else tokens

    # The last known reply is read again, because it decides whether what follows is its results.
    start = history.reply_start(after - 1) if kept else after
    barrier = [] if resumes else [Message("other")]  # A step that was returned cannot grow.
    assembler = Assembler(history.between(start, after) + barrier + unread)
    new, waits = assembler.messages, assembler.awaits_results
    latest = next((message for message in reversed(new) if message.role == "reply"), None)
    trailing = tuple(digest(m.text) for m in takewhile(lambda m: m is not latest, reversed(new)))
    called = bool(latest.calls) if latest else cursor.called_tools

    events: list[Event] = []
    if kept:
        known = new.pop(0)
        if not new:
            waits = resumes and (waits or not called)
        if resumes and (new or not waits):
            known.usage, known.id = None, known.id if cursor.has_id else None
            events.append(to_event(known))

    ids, prompts, has_id, pending = cursor.ids, cursor.prompts, cursor.has_id, None
    for message in _without_old(new, cursor, has_latest, shrunk=end < cursor.length):
        if message.role == "reply":
            ids = _deduplicate_id(message, ids)
            has_id = message.id is not None
            message.usage = _usage(message, input_tokens[id(message)])
        else:
            prompts = (*prompts[:2], *prompts[2:][-5:], digest(message.text))
        event = to_event(message)
        if waits and message is latest and isinstance(event, Step):
            pending = event
        else:
            events.append(event)
    anchors = anchors[-MAX_ANCHORS:]
    moved = Cursor(end, anchors, tokens, waits, called, has_id, ids, trailing, prompts)
    return Update(moved, events, pending)


def _restart_position(history: History, cursor: Cursor) -> int:
    """If no anchor is left, replies older than the anchors may be. So start at the last prompt."""
    if len(cursor.anchors) < MAX_ANCHORS:
        return 0
    messages = history.between(0, history.length)
    users = [n for n, m in enumerate(messages) if m.role == "user" and not m.results]
    return users[-1] if users and any(m.role == "reply" for m in messages[: users[-1]]) else 0


def _without_old(
    new: list[Message], cursor: Cursor, has_latest: bool, shrunk: bool
) -> list[Message]:
    """Leave out the prompts that were returned before, and a summary that replaces old turns."""
    old = [*cursor.trailing_prompts, *(() if has_latest else cursor.prompts)]
    may_be_summary = shrunk or not has_latest
    fresh: list[Message] = []
    for n, message in enumerate(new):
        says_summary = may_be_summary and _SUMMARY.search(message.text, 0, 300)
        if message.role == "reply":
            return fresh + new[n + bool(says_summary and not has_latest and not message.calls) :]
        if (prompt := digest(message.text)) in old:
            old.remove(prompt)
        elif says_summary or (may_be_summary and cursor.called_tools and not has_latest):
            may_be_summary = False
        else:
            fresh.append(message)
    return fresh


def _deduplicate_id(reply: Message, ids: tuple[int, ...]) -> tuple[int, ...]:
    """Remove an id that an earlier reply had, since a session would count the two as one."""
    if reply.id is None or digest(reply.id) in ids:
        reply.id = None
        return ids
    return (*ids[1 - MAX_ANCHORS :], digest(reply.id))


def _usage(reply: Message, input_tokens: int) -> Usage:
    """What the reply reports, or else an estimate that keeps the provider, if that is known."""
    usage = read_usage(reply.usage) or Usage(estimated=True)
    if usage.tokens or not usage.estimated:
        return usage
    return usage.model_copy(update={"input_tokens": input_tokens, "output_tokens": _tokens(reply)})


def _tokens(message: Message) -> int:
    values = [*message.thoughts, *message.texts, *(result.value for result in message.results)]
    values += [part for call in message.calls for part in (call.name, call.arguments)]
    return sum(map(estimate_tokens, values))
