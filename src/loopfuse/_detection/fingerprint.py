"""Parse a step into the hashes, shingles and short excerpts that all layers work from."""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np

from loopfuse._detection import cues, shingles, wait_cues
from loopfuse._detection.masks import labels_request, mask, without_receipt
from loopfuse._detection.noise import Noise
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
_FLAGS = attrgetter(
    "failed", "empty", "sleeps", "changes", "creates", "blocked", "unanswered", "unknown"
)
_NO_FLAGS = (0,) * 8
_DIGITS = b"0123456789"
_FIGURE = re.compile(r"(?a)[A-Za-z]{0,4}\d[\d.,]{0,16}(?<![.,])%?")
_MOST_FIGURES = 24
#: Arguments of this many words say something, unlike those of a poll or a key press.
_SPECIFIC = 4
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
    action_frame: int = 0
    result_frame: int = 0
    """Hashes of the action and of the result without their digits."""
    speaker: int = 0
    figures: list[int] = []
    """The numbers and codes in the reply."""
    news: int = 0
    """How many words of the result were new. A new change that worked counts as a few."""
    prompted: bool = False
    """It follows a user message that was new."""
    pending: bool = False
    """The result says that something is still going on."""

    @classmethod
    def of(
        cls,
        step: "ParsedStep",
        number: int,
        time: float | None,
        *,
        ids_matter: bool = False,
        speaker: str | None = None,
        news: int = 0,
        prompted: bool = False,
        heard: Sequence[int] = (),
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
            action_frame=step.action_frame,
            result_frame=step.result_frame,
            speaker=digest(speaker) if speaker else 0,
            figures=[*figures_in(step.text, number), *(heard if calls else ())],
            news=news,
            prompted=prompted,
            pending=step.pending,
        )

    @property
    def is_reply(self) -> bool:
        """It made no tool call, though its text may spell one out."""
        return not any(self.tools)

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
    action_frame: int
    result_frame: int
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
    creates: bool
    """Every call makes something new, from arguments that say what."""
    echo: float
    """The share of the action's words that the result has too."""
    pending: bool = False
    probe_pending: float | None = None

    @property
    def packed_sizes(self) -> bytes:
        return _SIZES.pack(*self.sizes)

    def with_result(self, output: Fingerprint) -> "ParsedStep":
        """This step of one call and no result, with the result of another."""
        call = msgspec.structs.replace(self.calls[0], result=output.result, got=output.got)
        theirs, sizes = np.frombuffer(output.shingles, np.uint32), _SIZES.unpack(output.sizes)
        return replace(
            self,
            calls=[call],
            result=output.got,
            gist=output.gist,
            result_frame=output.result_frame,
            shingles=np.concatenate((self.shingles, theirs)),
            sizes=[*self.sizes[: shingles.RESULT], *sizes[shingles.RESULT :]],
            failed=output.failed,
            empty=output.empty,
            unanswered=False,
        )


def action_of(call: ToolCall, noise: Noise) -> tuple[int, int, str]:
    """A call's exact and loose hash, and the text of its arguments."""
    return _action(call.name, arguments_of(call, Reader()), MAX_CHARS, noise)


def _action(
    tool: str, parts: list[tuple[str, str]], limit: int, noise: Noise
) -> tuple[int, int, str]:
    if noise.references:
        parts = [(name, noise.resolve(text)) for name, text in parts]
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
    creates: bool
    blocked: bool
    unanswered: bool
    unknown: bool
    call: Call


def _parse_call(
    call: ToolCall,
    limit: int,
    window: Sequence[Fingerprint],
    reader: Reader,
    noise: Noise,
    number: int,
) -> _ParsedCall:
    parts, given = arguments_of(call, reader), outcome_of(call, reader)
    exact, loose, arguments = _action(call.name, parts, limit, noise)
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
    specific = len(split(arguments[:200])) >= _SPECIFIC
    result = mask(noise.without_references(whole))
    if creates:
        result = without_receipt(result, creates=True)
    if not changes and len(whole) - len(result) > 6 and len(split(result[:80])) < 3:
        result = whole  # The result is only an id or a time, so that must not be masked.
    failed, empty = (False, False) if unknown else cues.outcome(result, arguments)
    failed = failed if call.error is None else bool(call.error)
    # A number that only counts up is no news in an error, or in a user message, which has no tool.
    at_once = failed or not call.name
    result = noise.without_counters(result, arguments, number, loose, at_once=at_once)
    if unknown:  # It must equal no earlier result.
        result = f"{result} step{number}"
    # Any tool may be one that makes something, so a specific call's hash leaves new ids out.
    same = without_receipt(result, creates=False) if specific and not unknown else result
    reduced = known or Call(
        clean_name(call.name), exact, loose, digest(same), shorten(whole, EXCERPT)
    )
    return _ParsedCall(
        arguments,
        result,
        failed=failed,
        empty=empty and not (changes and len(result) < 3),  # A silent change has succeeded.
        sleeps=wait_cues.sleeps(reduced.tool, arguments),
        changes=changes,
        creates=creates and specific,
        blocked=known is not None,
        unanswered=given is None,
        unknown=unknown,
        call=reduced,
    )


def parse(
    text: str, calls: Sequence[ToolCall], window: Sequence[Fingerprint], noise: Noise, number: int
) -> ParsedStep:
    """``noise`` learns from the results as they are read."""
    limit = MAX_CHARS // min(len(calls) or 1, MAX_CALLS)
    reader = Reader()
    reply = reader.text(text)
    read = partial(
        _parse_call, limit=limit, window=window, reader=reader, noise=noise, number=number
    )
    rows = sorted(map(read, calls[:MAX_CALLS]), key=_ORDER)
    text = reply and bounded(without_nudge(reply))
    arguments = " ".join([row.arguments for row in rows])
    result = "\n".join([row.result for row in rows])
    failed, empty, sleeps, changes, creates, blocked, unanswered, unknown = map(
        sum, zip(_NO_FLAGS, *map(_FLAGS, rows), strict=True)
    )
    if calls:
        action_words = split(" ".join([*(row.call.tool for row in rows), arguments]))
        reply_words = split(text)
        asked, result_words = set(action_words), split(result)
        told = [*filterfalse(asked.__contains__, result_words)]
        echo = len(asked.intersection(result_words)) / (len(asked) or 1)
    else:  # With no call, the reply is both the action and its result.
        action_words = reply_words = told = split(mask(text))
        echo = 0.0
    own, sizes = shingles.of_step(action_words, reply_words, told)
    return ParsedStep(
        calls=[row.call for row in rows],
        text=text,
        arguments=arguments,
        result=result,
        gist=crc32(gist := b" ".join(told)),
        action_frame=crc32(b" ".join(action_words).translate(None, _DIGITS)),
        result_frame=crc32(gist.translate(None, _DIGITS)),
        shingles=own,
        sizes=sizes,
        failed=2 * failed > len(rows),
        empty=2 * empty > len(rows) if rows else not told,
        sleeps=sleeps > 0,
        blocked=0 < blocked == len(rows),
        changes=changes > 0,
        echo=echo,
        creates=0 < creates == len(rows),
        unanswered=0 < unanswered == len(rows),
        unknown=unknown > 0 or is_unknown(reply),
    )


def figures_in(reply: str, number: int) -> list[int]:
    """Whole numbers as they are, and hashes of other figures.

    Those up to the step's ``number`` are left out, since they may only count attempts or items.
    """
    found = _FIGURE.findall(mask(reply[:4000])) if reply else ()
    kept = {int(figure) if figure.isdecimal() else crc32(figure.encode()) for figure in found}
    return sorted(figure for figure in kept if figure > number + 1)[:_MOST_FIGURES]


def _total(hashes: list[int]) -> int:
    """Combine hashes so that their order does not matter."""
    return sum(hashes) % (1 << 63)
