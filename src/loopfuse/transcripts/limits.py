"""How much input is read. docs/transcripts.md states these figures."""

from typing import Any

from loopfuse import _values
from loopfuse.errors import InputError

MIB = 1 << 20

#: One line or one JSON document, and so also one step.
MAX_BYTES = 128 * MIB
#: Commas and opening brackets in one line or document. Parsed values take much more memory.
MAX_VALUES = _values.MAX_VALUES
#: A log is held until its file ends, and may be this many times as large as a document.
LOG_FACTOR = 2
#: Messages or steps of one run, spans of one list, and lines of one log.
MAX_MESSAGES = 250_000
MAX_DEPTH = _values.MAX_DEPTH
MAX_CALLS = 1_000
#: Compressed data may expand by this ratio, or to this size at any ratio.
MAX_EXPANSION = 500
FREE_EXPANSION = 256 * MIB
#: After this many errors in a row, the rest of a file is not read.
MAX_ERRORS = 100


def check_length(messages: list[Any]) -> list[Any]:
    if len(messages) > MAX_MESSAGES:
        raise InputError(f"over {MAX_MESSAGES:,} messages, the limit for one run or log")
    return messages


def check_log(log: list[Any], weight: float) -> None:
    """Refuse a log that is too long, or whose records' weights add up to too much."""
    check_length(log)
    if weight > LOG_FACTOR:
        size, values = LOG_FACTOR * MAX_BYTES // MIB, LOG_FACTOR * MAX_VALUES
        raise InputError(f"over {size} MiB or {values:,} values, the limit for a log")
