"""Blank out what changes by itself: times, durations, request ids and process ids.

Counts, percentages, dates and other numbers stay, because they are how progress shows.
"""

import re

from loopfuse.layers.text import encode

# Every pattern looks at a text's shape, where each digit is 0, so most of them start with a
# literal that the regex engine can skip to. All repeats are bounded.
_SHAPE = bytes.maketrans(b"123456789" + bytes(range(65, 91)), b"0" * 9 + bytes(range(97, 123)))
_UNITS = "秒|毫秒|ミリ秒|分钟|초"
_VOLATILE = re.compile(
    (
        r"0(?:"
        r"000[-/.]00[-/.]00[t _]{1,2}00?:00(?::00)?(?:[.,]0{1,9})?"  # date and time
        r"|0?:00:00(?:[.,]0{1,9})?|0:00(?=[<,\]])|0(?<=<00):00"  # time of day; progress bars
        r"|0? ?(?:时|時|시) ?00? ?(?:分|분)"
        r"|(?<![0a-z]0)(?:0{0,8}(?:\.0{1,9})? ?"
        rf"(?:(?:[mnu]?s|secs?|seconds?|mins?|minutes?|m ?00?(?:\.0{{1,9}})?s|it/s|s/it|[kmg]b/s)\b|{_UNITS})"
        r"|x[0a-f]{8,16}\b)"  # durations and rates; addresses
        r")"
    ).encode()
)
_HEX = bytes.maketrans(b"0abcdef-", b"h" * 8)
_HEX_RUN = re.compile(rb"hhhhhhhh+")
_NAMED = re.compile(
    rb"(?:id(?:(?<=\bpid)|(?<=request.id)|(?<=requestid)|(?<=trace.id)|(?<=traceid)|(?<=req.id)"
    rb"|(?<=chunk.id)|(?<=span.id)|(?<=correlation.id))"
    rb"|_(?:ms|at|time|seconds|sec)|timestamp|\"ts|elapsed|duration|latency|took|nonce|uptime)"
    rb"[\"\\']{0,2}[:= ] ?[\"\\']{0,2}([a-z_-]{0,12}0[\w.-]{0,60})"
)
_CONTENT_DIGEST = re.compile(rb"\[[a-z]{3,12} $")
_VOLATILE_KEY = re.compile(
    r"(?i)(?:request|req|trace|correlation|call).?id|nonce|idempotency.?key|timestamp|ts|_"
)


def mask(text: str) -> str:
    data = encode(text)
    shape = data.translate(_SHAPE)
    if b"0" not in shape:
        return text
    spans = [match.span() for match in _VOLATILE.finditer(shape)]
    spans += [match.span(1) for match in _NAMED.finditer(shape)]
    for match in _HEX_RUN.finditer(shape.replace(b"h", b"x").translate(_HEX)):
        start, end = match.span()
        if _is_random(shape[start:end]) and not _CONTENT_DIGEST.search(
            shape, max(start - 14, 0), start
        ):
            spans.append((start, end))
    if not spans:
        return text
    kept, at = [], 0
    for start, end in sorted(spans):
        if start >= at:
            kept.append(data[at:start])
        at = max(at, end)
    return b"#".join([*kept, data[at:]]).decode("utf-8", "replace")


def _is_random(run: bytes) -> bool:
    """Hex with both letters and digits; a plain number or date is data."""
    return b"0" in run and bool(run.strip(b"0-")) and len(run.replace(b"-", b"")) >= 8


def is_volatile_key(key: str) -> bool:
    """Whether an argument by this name labels the request instead of saying what is wanted."""
    return _VOLATILE_KEY.fullmatch(key) is not None
