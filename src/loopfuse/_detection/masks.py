"""Blank out what changes by itself: times, durations, request ids and process ids.

Counts, percentages, dates and other numbers stay, because they are how progress shows.
"""

import re
import string
from itertools import islice

from loopfuse._detection.text import encode

#: A text with more generated ids than this is a listing, and there the ids are the data.
_MOST_IDS = 5

# The patterns look at a text's shape, where each digit is 0, so that they start with a literal
# that the regex engine can skip to.
_DIGITS, _LOWER, _UPPER = (
    letters.encode() for letters in (string.digits, string.ascii_lowercase, string.ascii_uppercase)
)
_SHAPE = bytes.maketrans(_DIGITS + _UPPER, b"0" * 10 + _LOWER)
_TIME = re.compile(
    (
        r"0(?<!00)(?:"
        r"000[-/.]00[-/.]00[t _]{1,2}00?:00(?::00)?(?:[.,]0{1,9})?"  # date and time
        r"|0?:00(?::00(?:[.,]0{1,9})?|(?=<00)|(?<=<00:00))"  # time of day; progress bars
        r"|0? ?(?:时|時|시) ?00? ?(?:分|분)"
        r"|(?<![a-z]0)(?:0{0,8}(?:\.0{1,9})? ?"  # durations and speeds
        r"(?:(?:[mnu]?s|secs?|seconds?|m ?00?(?:\.0{1,9})?s|it/s|[kmg]b/s)\b|(?:毫|ミリ)?秒|초)"
        r"|x[0a-f]{8,16}\b)"  # memory addresses
        r")"
    ).encode()
)
_VALUE = re.compile(rb"[\"\\']{0,2}[:= ] ?[\"\\']{0,2}([a-z_-]{0,12}0[\w.-]{0,60})")
_LABEL = re.compile(
    rb"id(?:(?<=\bpid)|(?<=request.id)|(?<=requestid)|(?<=trace.id)|(?<=traceid)|(?<=req.id)"
    rb"|(?<=chunk.id)|(?<=span.id)|(?<=correlation.id))" + _VALUE.pattern
)
_SUFFIX = re.compile(rb"_(?:ms|at|time|seconds|secs?)" + _VALUE.pattern)
_WORDS = {
    word: re.compile(word + _VALUE.pattern)
    for word in b'timestamp "ts elapsed duration latency took nonce uptime attempt'.split()
}
_UUID = re.compile(rb"-[0a-f]{4}-[0a-f]{4}-[0a-f]{4}-[0a-f]{12}")
_MIXED = re.compile(rb"0(?:(?<=[a-z]0)|(?=[a-z]))[0a-z]*")
_RANDOM = re.compile(rb"[0a-f]{8,64}|[a-z]{1,4}0{10,24}|(?=(?:[a-z]*0){3})[0a-z]{16,64}")
_ANY_NUMBER = re.compile(r"(?a)\b[a-zA-Z_]{0,24}\d\w{0,40}")
_LABELLED_ID = re.compile(r"(?a)(?:#|[A-Z]-|[a-z]/|(?i:id|number)\W{1,4})[a-zA-Z_]{0,12}\d\w*")
_LONGEST_RECEIPT = 600
_CONTENT_DIGEST = re.compile(rb"\[[a-z]{3,12} \Z")
_VOLATILE_KEY = re.compile(
    r"(?i)(?:request|req|trace|correlation|call).?(?:id|no)|nonce|idempotency.?key|timestamp"
)

Span = tuple[int, int]


def mask(text: str) -> str:
    data = encode(text)
    shape = data.translate(_SHAPE)
    if b"0" not in shape:
        return text
    spans = [match.span() for match in _TIME.finditer(shape)] + _generated_ids(shape)
    for labelled in (_LABEL, _SUFFIX, *[found for word, found in _WORDS.items() if word in shape]):
        spans += [match.span(1) for match in labelled.finditer(shape)]
    if not spans:
        return text
    kept, at = [], 0
    for start, end in sorted(spans):
        if start >= at:
            kept.append(data[at:start])
        at = max(at, end)
    return b"#".join([*kept, data[at:]]).decode("utf-8", "replace")


def without_receipt(text: str, *, creates: bool) -> str:
    """Mask the ids in a short confirmation, which are new even for a duplicate.

    ``creates``: the tool is named for making something, so any number in it may be such an id.
    """
    if len(text) > _LONGEST_RECEIPT:
        return text
    return (_ANY_NUMBER if creates else _LABELLED_ID).sub("#", text)


def _generated_ids(shape: bytes) -> list[Span]:
    uuids = [(max(found.start() - 8, 0), found.end()) for found in _UUID.finditer(shape)]
    if len(uuids) > _MOST_IDS:
        return []
    spans = list(uuids)
    for found in islice(_MIXED.finditer(shape), 100):
        start, end = found.span()
        before = shape[max(start - 64, 0) : start]
        start -= len(before) - len(before.rstrip(b"0" + _LOWER))
        if (
            _RANDOM.fullmatch(shape, start, end)
            and not any(first <= start < last for first, last in uuids)
            and not _CONTENT_DIGEST.search(shape, max(start - 14, 0), start)
        ):
            spans.append((start, end))
            if len(spans) > _MOST_IDS:
                return []
    return spans


def labels_request(name: str, value: str) -> bool:
    """Whether an argument is a generated request id or timestamp, which no result depends on."""
    return _VOLATILE_KEY.fullmatch(name) is not None and mask(value[:100]) != value[:100]
