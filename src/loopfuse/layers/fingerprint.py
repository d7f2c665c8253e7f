"""Reduce a step, once, to the hashes and short excerpts that every other layer works from."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import filterfalse
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np

from loopfuse.layers import cues, marks, wait_cues
from loopfuse.layers.marks import Marks
from loopfuse.layers.masks import labels_request, mask, mask_receipt
from loopfuse.layers.text import MAX_CHARS, bounded, digest, excerpt, split
from loopfuse.step import ToolCall
from loopfuse.values import canonical, parsed
from loopfuse.verdict import MARK

#: Calls of one step that are read; a step with more is judged on these.
MAX_CALLS = 256
_MOST_ARGUMENTS = 100
EXCERPT = 160
_LONGEST_NUDGE = 1500
_ORDER = attrgetter("call.loose", "call.result")
_FLAGS = attrgetter("failed", "empty", "sleeps", "changes", "blocked", "unanswered")
_NO_FLAGS = (0,) * 6
_SIZES = struct.Struct(f"{marks.CHANNELS}H")


class Call(msgspec.Struct, array_like=True, gc=False):
    """One call, reduced."""

    tool: str
    action: int
    """Hash of the tool and its arguments."""
    loose: int
    """The same, without arguments that only label the request."""
    result: int
    """Hash of the result, masked."""
    got: str


class Print(msgspec.Struct, array_like=True, gc=False):
    """One step, reduced. This is all that a session remembers of it."""

    number: int
    time: float | None
    calls: list[Call]
    action: int
    """Hash of the calls in any order; of the reply where there are none."""
    loose: int
    result: int
    gist: int
    """Hash of the result without the words that echo the arguments."""
    marks: bytes
    sizes: bytes
    """How many marks each channel has, as 16-bit numbers."""
    tried: str
    said: str
    got: str
    failed: bool
    empty: bool
    sleeps: bool

    @property
    def attempt(self) -> str:
        """What was tried: the arguments, or the reply where there was no call."""
        return (self.tried or self.calls[0].tool) if self.calls else self.said

    def result_words(self) -> Marks:
        own = np.frombuffer(self.marks, np.uint32)
        start, end = own.searchsorted(marks.TAGS[marks.RESULT : marks.RESULT + 2])
        return own[start:end] & marks.HASH


@dataclass(slots=True)
class Seen:
    """A step's print, and what is needed of it only while it is being judged."""

    print: Print
    marks: Marks
    sizes: list[int]
    result: str
    blocked: bool
    """Every call was refused by the tool guard."""
    changes: bool
    """A call is named for changing something, not for looking."""
    unanswered: bool
    """No call has a result."""


def arguments_of(call: ToolCall) -> list[tuple[str, str]]:
    """Each argument's name and text, in an order that ignores the order of keys."""
    given = call.arguments
    if isinstance(given, str) and given.startswith("{"):  # As OpenAI's replies hold them.
        given = parsed(given)
    if isinstance(given, dict) and len(given) <= _MOST_ARGUMENTS:
        return sorted([(canonical(key), canonical(value)) for key, value in given.items()])
    return [] if given is None else [("", canonical(given))]


def action_of(call: ToolCall, limit: int = MAX_CHARS) -> tuple[int, int, str]:
    """A call's exact and loose hash, and the text of its arguments."""
    parts = arguments_of(call)
    exact = loose = _digest_of(call.name, parts)
    kept = [part for part in parts if not labels_request(*part)]
    if 0 < len(kept) < len(parts):
        loose = _digest_of(call.name, kept)
    return exact, loose, bounded(" ".join([text for _, text in parts]), limit)


def _digest_of(tool: str, arguments: list[tuple[str, str]]) -> int:
    return digest("\0".join([tool, *map("\1".join, arguments)]))


def _result_of(call: ToolCall) -> str | None:
    result = None if call.result is None else canonical(call.result)
    if isinstance(call.error, str) and call.error:
        return f"{call.error}\n{result or ''}"
    return "" if call.error and result is None else result


class _Read(NamedTuple):
    """One call, read."""

    arguments: str
    result: str
    failed: bool
    empty: bool
    sleeps: bool
    changes: bool
    blocked: bool
    unanswered: bool
    call: Call


def _read(call: ToolCall, limit: int, window: Sequence[Print]) -> _Read:
    exact, loose, arguments = action_of(call, limit)
    given = _result_of(call)
    answer, known = (given or "").strip(), None
    # Our own words are never news, whether they replace a result or follow it.
    if answer.startswith(MARK):
        uses = [use for each in window for use in each.calls if use.loose == loose]
        if len(uses) > 1 and uses[-1].result == uses[-2].result:
            answer, known = "", uses[-1]  # Refused because its result is known.
    elif (ours := answer.find(MARK, max(len(answer) - _LONGEST_NUDGE, 0))) > 0:
        answer = answer[:ours].rstrip()
    whole = bounded(answer, limit)
    changes, creates = cues.effect(call.name, arguments)
    result = mask_receipt(mask(whole)) if creates else mask(whole)
    if not changes and len(whole) - len(result) > 6 and len(split(result[:80])) < 3:
        result = whole  # An id or a time is all that it says, so that is what was asked for.
    failed, empty = cues.outcome(result, arguments)
    reduced = known or Call(
        excerpt(call.name, EXCERPT), exact, loose, digest(result), excerpt(whole, EXCERPT)
    )
    return _Read(
        arguments,
        result,
        failed=failed if call.error is None else bool(call.error),
        empty=empty and not (changes and len(result) < 3),  # There, silence is success.
        sleeps=wait_cues.sleeps(reduced.tool, arguments),
        changes=changes,
        blocked=known is not None,
        unanswered=given is None,
        call=reduced,
    )


def fingerprint(
    text: str, calls: Sequence[ToolCall], number: int, time: float | None, window: Sequence[Print]
) -> Seen:
    limit = MAX_CHARS // min(len(calls) or 1, MAX_CALLS)
    rows = sorted([_read(call, limit, window) for call in calls[:MAX_CALLS]], key=_ORDER)
    text = bounded(text.partition(MARK)[0])
    reduced_calls = [row.call for row in rows]
    arguments = " ".join([row.arguments for row in rows])
    result = "\n".join([row.result for row in rows])
    failed, empty, sleeps, changes, blocked, unanswered = map(
        sum, zip(_NO_FLAGS, *map(_FLAGS, rows), strict=True)
    )
    if calls:
        action_words = split(" ".join([*(call.tool for call in reduced_calls), arguments]))
        reply_words = split(text)
        told = [*filterfalse(set(action_words).__contains__, split(result))]
        reply = 0
    else:  # With no call, the reply is both what was tried and what came of it.
        action_words = reply_words = told = split(mask(text))
        reply = crc32(b" ".join(told))
    own, sizes = marks.of_step(action_words, reply_words, told)
    said = excerpt(text, EXCERPT if calls else 3 * EXCERPT)
    made = Print(
        number=number,
        time=time,
        calls=reduced_calls,
        action=_total([call.action for call in reduced_calls]) or reply,
        loose=_total([call.loose for call in reduced_calls]) or reply,
        result=_total([call.result for call in reduced_calls]) or reply,
        gist=crc32(b" ".join(told)),
        marks=own.tobytes(),
        sizes=_SIZES.pack(*sizes),
        tried=excerpt(arguments, EXCERPT),
        said=said,
        got=reduced_calls[0].got if len(calls) == 1 else excerpt(result, EXCERPT),
        failed=2 * failed > len(rows),
        empty=2 * empty > len(rows) if rows else not told,
        sleeps=sleeps > 0,
    )
    every = len(rows) or None
    return Seen(made, own, sizes, result, blocked == every, changes > 0, unanswered == every)


def _total(hashes: list[int]) -> int:
    """Combine hashes so that their order does not matter."""
    return sum(hashes) % (1 << 63)
