"""Parse a step into the hashes, shingles and short excerpts that all layers work from."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, repeat
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np

from loopfuse._detection import cues, shingles, wait_cues
from loopfuse._detection.masks import labels_request, mask, mask_receipt
from loopfuse._detection.shingles import Shingles
from loopfuse._detection.text import MAX_CHARS, bounded, digest, shorten, split
from loopfuse._values import clean_name
from loopfuse._values.calls import arguments_of, outcome_of
from loopfuse._values.nudges import without_nudge
from loopfuse._values.placeholders import is_unknown
from loopfuse._values.reader import Reader
from loopfuse.step import ToolCall

#: Calls of one step that are read; a step with more is judged on these.
MAX_CALLS = 256
EXCERPT = 160
_ORDER = attrgetter("call.loose", "call.result")
_FLAGS = attrgetter("failed", "empty", "sleeps", "changes", "blocked", "unanswered", "unknown")
_NO_FLAGS = (0,) * 7
_SIZES = struct.Struct(f"{shingles.CHANNELS}H")


class Call(msgspec.Struct, array_like=True, gc=False):
    """The fingerprint of one call."""

    tool: str
    action: int
    """Hash of the tool and its arguments."""
    loose: int
    """The same, without arguments that only label the request."""
    result: int
    """Hash of the result, masked."""
    got: str


class Fingerprint(msgspec.Struct, array_like=True, gc=False):
    """All that a session remembers of one step. It is stored, with its fields by position."""

    number: int
    time: float | None
    calls: list[Call]
    action: int
    """Hash of the calls in any order; of the reply where there are none."""
    loose: int
    result: int
    gist: int
    """Hash of the result without the words that echo the arguments."""
    shingles: bytes
    sizes: bytes
    """How many shingles each channel has, as 16-bit numbers."""
    tried: str
    said: str
    got: str
    failed: bool
    empty: bool
    sleeps: bool

    @classmethod
    def of(
        cls, step: "ParsedStep", number: int, time: float | None, *, ids_matter: bool
    ) -> "Fingerprint":
        """``ids_matter``: the arguments' new words came from the goal or a result.

        A request id among them then names a thing, so calls that differ only in it are different.
        """
        calls = step.calls
        action = loose = _total([call.loose for call in calls]) or step.gist * (not calls)
        if ids_matter and (exact := _total([call.action for call in calls])) not in (0, loose):
            action = exact
            calls = [msgspec.structs.replace(call, loose=call.action) for call in calls]
        return cls(
            number=number,
            time=time,
            calls=calls,
            action=action,
            loose=loose,
            result=_total([call.result for call in calls]) or step.gist * (not calls),
            gist=step.gist,
            shingles=step.shingles.tobytes(),
            sizes=step.packed_sizes,
            tried=shorten(step.arguments, EXCERPT),
            said=shorten(step.text, EXCERPT if calls else 3 * EXCERPT),
            got=calls[0].got if len(calls) == 1 else shorten(step.result, EXCERPT),
            failed=step.failed,
            empty=step.empty,
            sleeps=step.sleeps,
        )

    @property
    def tools(self) -> list[str]:
        return [call.tool for call in self.calls]

    @property
    def attempt(self) -> str:
        """What was tried: the arguments, or the reply where there was no call."""
        return (self.tried or self.calls[0].tool) if self.calls else self.said

    def result_words(self) -> Shingles:
        own = np.frombuffer(self.shingles, np.uint32)
        start, end = own.searchsorted(shingles.TAGS[shingles.RESULT : shingles.RESULT + 2])
        return own[start:end] & shingles.HASH


@dataclass(slots=True)
class ParsedStep:
    """A step's texts, words and flags, which are needed only while it is being judged."""

    calls: list[Call]
    text: str
    arguments: str
    result: str
    gist: int
    shingles: Shingles
    sizes: list[int]
    failed: bool
    empty: bool
    sleeps: bool
    blocked: bool
    """Every call was refused by the tool guard."""
    changes: bool
    """A call is named for changing something, not for looking."""
    unanswered: bool
    """No call has a result."""
    unknown: bool
    """Part of the step could not be read, so it may have been anything."""

    @property
    def packed_sizes(self) -> bytes:
        return _SIZES.pack(*self.sizes)


def action_of(call: ToolCall) -> tuple[int, int, str]:
    """A call's exact and loose hash, and the text of its arguments."""
    return _action(call.name, arguments_of(call, Reader()), MAX_CHARS)


def _action(tool: str, parts: list[tuple[str, str]], limit: int) -> tuple[int, int, str]:
    exact = loose = _digest_of(tool, parts)
    kept = [part for part in parts if not labels_request(*part)]
    if 0 < len(kept) < len(parts):
        loose = _digest_of(tool, kept)
    return exact, loose, bounded("\n".join([text for _, text in parts]), limit)


def _digest_of(tool: str, arguments: list[tuple[str, str]]) -> int:
    return digest("\0".join([tool, *map("\1".join, arguments)]))


class _ParsedCall(NamedTuple):
    arguments: str
    result: str
    failed: bool
    empty: bool
    sleeps: bool
    changes: bool
    blocked: bool
    unanswered: bool
    unknown: bool
    call: Call


def _parse_call(
    call: ToolCall, limit: int, window: Sequence[Fingerprint], reader: Reader
) -> _ParsedCall:
    parts, given = arguments_of(call, reader), outcome_of(call, reader)
    exact, loose, arguments = _action(call.name, parts, limit)
    unknown = is_unknown(given or "") or any(map(is_unknown, chain(*parts)))
    answer, known = without_nudge(given or "").strip(), None
    if not answer and given and not given[0].isspace():  # Our message stands in place of a result.
        uses = [use for each in window for use in each.calls if use.loose == loose]
        if len(uses) > 1 and uses[-1].result == uses[-2].result:
            known = uses[-1]  # Refused because its result is known.
        else:
            answer = given.strip()
    whole = bounded(answer, limit)
    changes, creates = cues.effect(call.name, arguments)
    result = mask_receipt(mask(whole)) if creates else mask(whole)
    if not changes and len(whole) - len(result) > 6 and len(split(result[:80])) < 3:
        result = whole  # The result is only an id or a time, so that must not be masked.
    failed, empty = (False, False) if unknown else cues.outcome(result, arguments)
    if unknown:  # It must equal no earlier result.
        result = f"{result} step{window[-1].number if window else 0}"
    reduced = known or Call(
        clean_name(call.name), exact, loose, digest(result), shorten(whole, EXCERPT)
    )
    return _ParsedCall(
        arguments,
        result,
        failed=failed if call.error is None else bool(call.error),
        empty=empty and not (changes and len(result) < 3),  # A silent change has succeeded.
        sleeps=wait_cues.sleeps(reduced.tool, arguments),
        changes=changes,
        blocked=known is not None,
        unanswered=given is None,
        unknown=unknown,
        call=reduced,
    )


def parse(text: str, calls: Sequence[ToolCall], window: Sequence[Fingerprint]) -> ParsedStep:
    limit = MAX_CHARS // min(len(calls) or 1, MAX_CALLS)
    reader = Reader()
    reply = reader.text(text)
    shared = repeat(limit), repeat(window), repeat(reader)
    rows = sorted(map(_parse_call, calls[:MAX_CALLS], *shared), key=_ORDER)
    text = reply and bounded(without_nudge(reply))
    arguments = " ".join([row.arguments for row in rows])
    result = "\n".join([row.result for row in rows])
    failed, empty, sleeps, changes, blocked, unanswered, unknown = map(
        sum, zip(_NO_FLAGS, *map(_FLAGS, rows), strict=True)
    )
    if calls:
        action_words = split(" ".join([*(row.call.tool for row in rows), arguments]))
        reply_words = split(text)
        told = [*filterfalse(set(action_words).__contains__, split(result))]
    else:  # With no call, the reply is both the action and its result.
        action_words = reply_words = told = split(mask(text))
    own, sizes = shingles.of_step(action_words, reply_words, told)
    return ParsedStep(
        calls=[row.call for row in rows],
        text=text,
        arguments=arguments,
        result=result,
        gist=crc32(b" ".join(told)),
        shingles=own,
        sizes=sizes,
        failed=2 * failed > len(rows),
        empty=2 * empty > len(rows) if rows else not told,
        sleeps=sleeps > 0,
        blocked=0 < blocked == len(rows),
        changes=changes > 0,
        unanswered=0 < unanswered == len(rows),
        unknown=unknown > 0 or is_unknown(reply),
    )


def _total(hashes: list[int]) -> int:
    """Combine hashes so that their order does not matter."""
    return sum(hashes) % (1 << 63)
