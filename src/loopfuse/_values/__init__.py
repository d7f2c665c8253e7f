"""Plain values and safe text out of whatever a transcript, an SDK or a tool holds."""

from loopfuse._values.access import (
    MAX_DEPTH,
    MAX_VALUES,
    Fields,
    expect,
    fields,
    first,
    flag,
    items,
    name_of,
    parsed,
    too_deep,
)
from loopfuse._values.display import clean_name, printable, quote
from loopfuse._values.placeholders import placeholder
from loopfuse._values.reader import as_text, canonical, json_safe

__all__ = [
    "MAX_DEPTH",
    "MAX_VALUES",
    "Fields",
    "as_text",
    "canonical",
    "clean_name",
    "expect",
    "fields",
    "first",
    "flag",
    "items",
    "json_safe",
    "name_of",
    "parsed",
    "placeholder",
    "printable",
    "quote",
    "too_deep",
]
