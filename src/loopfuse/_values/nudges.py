"""Recognise our own messages when they come back in a history."""

import re

from loopfuse._values.access import parsed
from loopfuse.verdict import MARK

_PARAGRAPH = f"\n\n{MARK}"
# The key that the tool guard adds to a dict, in JSON or as Python prints it, with its comma.
_PAIR = (
    rf"""(?P<q>["'])loopfuse(?P=q): ?(?P<v>["']){re.escape(MARK)}(?:\\.|(?!(?P=v))[^\\])*+(?P=v)"""
)
_KEY = re.compile(rf"(?P<comma>,\s{{0,16}})?{_PAIR}(?(comma)|(?:,\s*)?)")


def is_nudge(text: str) -> bool:
    """Whether a user message, or a text part of one, is ours."""
    return text[:64].lstrip().startswith(MARK)


def without_nudge(text: str) -> str:
    """A result or a reply without our message. Any other mention of the marker is data.

    Our message is one line. It is the whole text, its last paragraph, or the value of the key
    ``loopfuse`` in a serialised dict.
    """
    if MARK not in text:
        return text
    whole = text.strip()
    if is_nudge(whole) and "\n" not in whole:
        return ""
    data, found, message = text.rstrip().rpartition(_PARAGRAPH)
    if found and "\n" not in message:
        return data
    if whole.startswith("{") and (keys := [*_KEY.finditer(whole)]):
        before, after, value = whole[: keys[-1].start()], whole[keys[-1].end() :], parsed(whole)
        if after.strip() == "}" or (isinstance(value, dict) and "loopfuse" in value):
            return before + after
    return text
