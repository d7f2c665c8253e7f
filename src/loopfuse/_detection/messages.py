"""User-role messages, which are inputs like any other.

Most are written by programs: screens, tool output, step counters, summaries, other bots. Their
text does not tell them from a person's, so a message never clears the window. It counts as progress
as far as it is new, and where a person may have written it, the answer to it is not stopped.
"""

import re
from enum import IntEnum
from itertools import dropwhile

import msgspec

from loopfuse._detection.text import excerpt
from loopfuse._values import fields, parsed

#: A message with at least this share of new wording is new.
NEW = 0.5
#: For this many steps after a message, the agent is taken to be answering it.
ANSWERING = 3
_ACTION_KEY = re.compile(r"(?i)actions?|tool\w*|commands?|function\w*|calls?|code|param\w*|arg\w*")
_LAST_BLOCK = re.compile(r"```[^`]+```\s*\Z|<(\w{1,32})[ >](?:(?!<\1).)*</\1>\s*\Z", re.DOTALL)
_CALL = re.compile(r"(?:\w{1,20}: ?)?[\w.]{2,40} ?(?:\(.*\)|\[.*\].*)")
_SEARCHED = 2000


class Author(IntEnum):
    PROGRAM = 0
    UNKNOWN = 1
    PERSON = 2
    """Or a schedule: it came after a pause, so it asks for something to be done now."""


class Message(msgspec.Struct, array_like=True, gc=False):
    """What is known of the latest user message."""

    new: float = 0.0
    """The share of its word pairs that no recent message had, leaving numbers out."""
    overlap: float = 0.0
    """Its highest Jaccard similarity to a recent message."""
    author: Author = Author.PROGRAM
    is_output: bool = False
    """It answers a reply, and fills in the same template as earlier messages, as a screen does."""
    follows_reply: bool = False
    steps: int = 0
    """Steps judged since."""
    excused: bool = False
    """The latest of them checked something again because the message asked for it."""
    figures: list[int] = []


def written_action(reply: str) -> str | None:
    """The action that a reply spells out as JSON, a last block of code or tags, or a last line."""
    reply = reply.strip()
    if reply.startswith("{"):
        whole = fields(parsed(reply))
        # The thought comes first, and the action's own fields follow its name.
        if action := [*dropwhile(lambda item: not _ACTION_KEY.fullmatch(item[0]), whole.items())]:
            return msgspec.json.encode(action).decode()
    end = reply[-_SEARCHED:]
    found = _LAST_BLOCK.search(end) if end.endswith(("`", ">")) else None
    found = found or _CALL.fullmatch(last_line(end))
    return found[0] if found else None


def last_line(reply: str) -> str:
    return excerpt(reply.strip().rpartition("\n")[2], 400)
