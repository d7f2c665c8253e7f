"""Parse timestamps in any common notation, and refuse ambiguous ones."""

import re
import warnings
from datetime import UTC, datetime

from loopfuse.errors import InputError

#: The year 2286. A larger number is in a smaller unit.
LATEST = 1e10
_DATE_WORDS = str.maketrans("年月日년월일", " " * 6)
_YEAR_FIRST = re.compile(r"\d{4}")


def read_time(value: object, *, strict: bool = True) -> float | None:
    """Seconds since the epoch. A time without a zone is UTC.

    An unreadable time raises `InputError` if ``strict``, and is None otherwise.
    """
    if value is None or value == "":
        return None
    try:
        return _seconds(value)
    except (ValueError, TypeError, ArithmeticError, Warning):
        if not strict:
            return None
        shown = repr(value)[:60] if isinstance(value, str | float) else type(value).__name__
        raise InputError(
            f"the timestamp {shown} is unreadable or ambiguous; write it like 2026-01-31T09:30:00Z"
        ) from None


def _seconds(value: object) -> float:
    if isinstance(value, str):
        value = _parse(value.strip())
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, int | float) and not isinstance(value, bool):
        for unit in (1, 10**3, 10**6, 10**9):  # Seconds to nanoseconds: the size tells which.
            if 0 <= value / unit < LATEST:
                return value / unit
    raise ValueError


def _parse(text: str) -> datetime | float:
    if len(text) > 100:
        raise ValueError
    if text.replace(".", "", 1).isdecimal() and len(text) != len("20260131093000"):
        return float(text)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _parse_loosely(text)


def _parse_loosely(text: str) -> datetime:
    from dateutil import parser

    text = text.translate(_DATE_WORDS)
    # Read twice, with opposite guesses: the two agree only if nothing was left to guess.
    day_first = not _YEAR_FIRST.match(text)
    with warnings.catch_warnings(action="error"):  # An unknown zone is only a warning.
        one = parser.parse(text, default=datetime(2000, 1, 1))
        other = parser.parse(text, default=datetime(2004, 3, 3), dayfirst=day_first)
    if one != other:
        raise ValueError
    return one
