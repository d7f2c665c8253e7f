"""Read what agents did, from provider messages and from the files that harnesses write."""

from loopfuse.transcripts.feed import Cursor, Update, read_messages, read_new
from loopfuse.transcripts.model import Event, Label, Prompt, Run
from loopfuse.transcripts.runs import FORMATS, Format, read_runs
from loopfuse.transcripts.writer import to_messages

__all__ = [
    "FORMATS",
    "Cursor",
    "Event",
    "Format",
    "Label",
    "Prompt",
    "Run",
    "Update",
    "read_messages",
    "read_new",
    "read_runs",
    "to_messages",
]
