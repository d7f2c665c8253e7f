"""Read what agents did, from provider messages and from the files that harnesses write."""

from loopfuse.transcripts.events import Event, Label, Prompt, Run
from loopfuse.transcripts.feed import Cursor, Update, read_messages, read_new
from loopfuse.transcripts.runs import FORMATS, read_runs
from loopfuse.transcripts.writer import to_messages

__all__ = [
    "FORMATS",
    "Cursor",
    "Event",
    "Label",
    "Prompt",
    "Run",
    "Update",
    "read_messages",
    "read_new",
    "read_runs",
    "to_messages",
]
