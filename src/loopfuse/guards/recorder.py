"""Write live runs to disk in the labelled format, to be labelled and tuned on."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loopfuse._detection.text import bounded
from loopfuse._locks import ForkSafeLock
from loopfuse._session.events import SessionEvent
from loopfuse._session.spending import as_usage, summed
from loopfuse._values.calls import plain_call
from loopfuse._values.credentials import masked
from loopfuse._values.nudges import is_nudge
from loopfuse._values.placeholders import with_keyed_digests
from loopfuse._values.reader import Reader, compact, map_text
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError
from loopfuse.step import Spending, Step
from loopfuse.transcripts import Event, Prompt, to_messages

#: A longer run goes on in a new file, so that each stays within what the reader takes.
MOST_BYTES = 32 << 20
#: User messages in a row that are kept for the next step.
_MOST_UNWRITTEN = 16
_END = b"]}\n"


@dataclass(slots=True)
class _Recording:
    path: Path | None = None
    size: int = 0
    pid: int = field(default_factory=os.getpid)
    goal: Prompt | None = None
    unwritten: list[Prompt] = field(default_factory=list)
    """The user messages since the last step."""
    spent: Spending = field(default_factory=Spending)
    """Counted since the last step."""
    model: str | None = None


class Recorder:
    """Write each session to a file of its own in ``folder``, which only the owner can read.

    A step is written before its verdict is returned, and the file is whole after each one.
    Credentials and hidden fields are masked. ``redact`` then gets each piece of text, and returns
    what may be written in its place.
    """

    def __init__(
        self, detector: Detector, folder: str | Path, *, redact: Callable[[str], str] | None = None
    ) -> None:
        self._folder = Path(folder).expanduser().absolute()
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"{folder}: cannot be a folder: {error.strerror}") from None
        if not os.access(self._folder, os.W_OK):
            raise ConfigError(f"{folder}: cannot be written to")
        self._redact = redact
        self._digest_key = os.urandom(32)
        self._config = detector.config
        self._notes_key = object()
        self._guard = ForkSafeLock()
        self._unsubscribe = detector.subscribe(self._on_event)

    def close(self) -> None:
        """Stop recording. Nothing waits to be written, so this is not needed at exit."""
        self._unsubscribe()

    def _on_event(self, event: SessionEvent) -> None:
        # The user's hook runs outside the lock. If it raises, nothing is written.
        step = event.step and self._redacted_step(event.step)
        text = event.text and bounded(self._redacted(Reader().text(event.text)))
        name = self._redacted(event.session_id)
        with self._guard.lock:
            run = event.notes.setdefault(self._notes_key, _Recording())
            if event.added.by_model:
                run.spent = summed([*run.spent.by_model.items(), *event.added.by_model.items()])
                run.model = next(iter(event.added.by_model), None) or None
            if event.type in ("turn", "message", "resume"):
                self._note_message(run, text, event)
            elif step:
                # Record the usage that the session counted, which may differ from the step's.
                model = step.model or run.model
                usage = as_usage(run.spent, model or "")
                counted = {"time": event.time, "usage": usage, "model": model}
                run.spent = Spending()
                self._write(run, name, step.model_copy(update=counted))

    def _note_message(self, run: _Recording, text: str | None, event: SessionEvent) -> None:
        """A replay cannot see that the host has cleared the window, so a new file begins there."""
        if event.cleared:
            run.path, run.unwritten = None, []
        if text and text.strip() and not is_nudge(text):
            run.unwritten = [*run.unwritten[1 - _MOST_UNWRITTEN :], Prompt(text, event.time)]
            run.goal = run.unwritten[-1] if event.type == "turn" else run.goal

    def _write(self, run: _Recording, name: str, step: Step) -> None:
        if run.size > MOST_BYTES or run.pid != os.getpid() or not (run.path and run.path.exists()):
            run.path = None
        events: list[Event] = [*run.unwritten, step]
        if run.goal and not run.path and run.goal not in run.unwritten:
            events.insert(0, replace(run.goal, time=events[0].time))
        messages = _json(to_messages(events))[1:-1]
        if run.path:
            _append(run.path, run.size, b"," + messages)
        else:
            tag = os.urandom(4).hex()
            head = _json({"id": f"{name}.{tag}", "task_id": name, "label": None, "messages": []})
            path = self._folder / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{tag}.jsonl"
            _create(path, head.removesuffix(b"]}") + messages + _END)
            run.path, run.pid = path, os.getpid()
        run.size, run.unwritten = run.path.stat().st_size, []

    def _redacted_step(self, step: Step) -> Step:
        reader = Reader()  # It reads in the order of detection, so that the limits cut the same.
        texts = {"text": reader.text(step.text), "speaker": step.speaker}
        calls = []
        for call in step.calls:
            parts = {k: self._redacted(v) for k, v in plain_call(call, reader).items()}
            # A result is read back as text, so write the text that was judged.
            if parts["result"] is not None:
                parts["result"] = compact(parts["result"])
            calls.append(call.model_copy(update={**parts, "name": self._masked(call.name)}))
        texts = {name: self._redacted(text) for name, text in texts.items()}
        return step.model_copy(update={**texts, "calls": calls})

    def _masked(self, text: str) -> str:
        return with_keyed_digests(masked(text), self._digest_key)

    def _redacted(self, value: Any) -> Any:
        """Redact a JSON value piece by piece, before any escapes could hide text from a pattern."""
        return self._through_hook(map_text(value, self._masked))

    def _through_hook(self, value: Any) -> Any:
        if self._redact is None or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self._through_hook(k): self._through_hook(item) for k, item in value.items()}
        if isinstance(value, list):
            return [self._through_hook(item) for item in value]
        text = self._redact(str(value))  # A card or phone number may be a number.
        if not isinstance(text, str):
            raise ConfigError(f"redact must return text, not {type(text).__name__}")
        return value if text == str(value) else text


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "replace")


def _create(path: Path, content: bytes) -> None:
    path.touch(0o600, exist_ok=False)
    try:
        path.write_bytes(content)
    except OSError:
        path.unlink()
        raise


def _append(path: Path, size: int, messages: bytes) -> None:
    """Write over the closing brackets. On a full disk, put them back."""

    def end_with(tail: bytes) -> None:
        with path.open("r+b") as file:
            file.seek(size - len(_END))
            file.write(tail)
            file.truncate()

    try:
        end_with(messages + _END)
    except OSError:
        end_with(_END)
        raise
