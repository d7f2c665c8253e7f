"""Runs out of transcript files, in whatever format they are."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from loopfuse._values import Fields, fields
from loopfuse.errors import InputError
from loopfuse.transcripts import limits, spans
from loopfuse.transcripts.assemble import assemble
from loopfuse.transcripts.dialects import DIALECTS, any_dialect, read_all, read_message
from loopfuse.transcripts.events import Run
from loopfuse.transcripts.files import STDIN, Record, find_files, read_records
from loopfuse.transcripts.formats import (
    atif,
    claude_code,
    codex,
    labelled,
    mini_swe_agent,
    openinference,
    otel,
    swe_agent,
)
from loopfuse.transcripts.message import Conversation

_Matches = Callable[[Fields], bool]

#: Formats in which one JSON value holds a whole run.
_DOCUMENTS: dict[str, tuple[_Matches, Callable[[Fields], Iterable[Conversation]]]] = {
    "atif": (atif.matches, atif.read),
    "swe-agent": (swe_agent.matches, swe_agent.read),
    "mini-swe-agent": (mini_swe_agent.matches, mini_swe_agent.read),
}
#: Formats in which a run is spread over the values of a file.
_LOGS: dict[str, tuple[_Matches, Callable[[list[Fields]], Iterable[Conversation]]]] = {
    "claude-code": (claude_code.matches, claude_code.read),
    "codex": (codex.matches, codex.read),
    "spans": (spans.matches, partial(spans.read, conventions=[openinference.read, otel.read])),
    "otel": (spans.matches, partial(spans.read, conventions=[otel.read])),
    "openinference": (spans.matches, partial(spans.read, conventions=[openinference.read])),
}
_MESSAGE_LOG = "messages"

FORMATS = (*DIALECTS, *_DOCUMENTS, *_LOGS)


def read_runs(
    paths: Iterable[str | Path], *, format: str | None = None, labels: bool = True
) -> Iterator[Run | InputError]:
    """Stream the runs of files, folders and ``-``. An error is yielded, and the rest is read.

    A run with a malformed label comes without it, after an error. With ``labels=False`` no label
    is looked at.
    """
    format = format and format.lower()
    if format is not None and format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    return _read_paths([paths] if isinstance(paths, str | Path) else paths, format, labels)


def _read_paths(
    paths: Iterable[str | Path], format: str | None, labels: bool
) -> Iterator[Run | InputError]:
    for path in map(Path, paths):
        is_folder = str(path) != STDIN and path.is_dir()
        files = find_files(path) if is_folder else [path]
        if not files:
            yield InputError(f"{path}: holds no .json, .jsonl, .ndjson or .traj file")
        for file in files:
            yield from _File(file, format, labels).runs()


class _File:
    def __init__(self, path: Path, format: str | None, labels: bool) -> None:
        self._path = STDIN if str(path) == STDIN else path
        with suppress(ValueError, OSError):  # So that ids do not depend on how a path is spelt.
            path = path.relative_to(Path.cwd())
        self._name = "stdin" if self._path == STDIN else path.as_posix()
        self._format = format
        self._dialect = DIALECTS.get(format or "", any_dialect)
        self._labels = labels
        self._logs: dict[str, tuple[int, list[Fields]]] = {}
        self._held = 0.0
        self._stray: int | None = None

    def runs(self) -> Iterator[Run | InputError]:
        errors = 0
        try:
            for record in read_records(self._path):
                for item in self._take(record):
                    yield item
                    errors = errors + 1 if isinstance(item, InputError) else 0
                    if errors >= limits.MAX_ERRORS:
                        raise InputError(f"{errors} errors in a row; the rest is not read")
        except InputError as error:
            yield InputError(f"{self._name}: {error}")
            return  # A log that was read only in part would pass as a whole run.
        if self._logs.keys() & _LOGS.keys():
            self._logs.pop(_MESSAGE_LOG, None)  # Its "system" lines only look like messages.
        elif self._stray is not None:
            yield self._error(self._stray, self._no_transcript())
        for format, (line, records) in self._logs.items():
            yield from self._runs(line, "", {}, self._log(format, records))

    def _take(self, record: Record) -> Iterator[Run | InputError]:
        value = record.value
        if record.problem:
            yield self._error(record.line, record.problem)
        elif not isinstance(value, list):
            yield from self._take_one(record, "", value)
        elif not value or any(self._is_message(item) for item in value[:3]):
            yield from self._take_one(record, "", {"messages": value})
        elif not any(isinstance(item, dict | list) for item in value[:3]):
            yield self._error(record.line, self._no_transcript())
        else:
            share = record._replace(weight=record.weight / len(value))
            for number, item in enumerate(value, 1):
                run = {"messages": item} if isinstance(item, list) else item
                yield from self._take_one(share, f"#{number}", run)

    def _take_one(self, record: Record, place: str, value: Any) -> Iterator[Run | InputError]:
        source = fields(value)
        format = self._format_of(source)
        if format in _LOGS or format == _MESSAGE_LOG:
            self._hold(format, record, source)
        elif format is None and "type" in source and not labelled.holds_messages(source):
            self._stray = self._stray or record.line  # Logs have bookkeeping lines of many types.
        else:
            yield from self._runs(record.line, place, source, self._document(format, source))

    def _hold(self, format: str, record: Record, source: Fields) -> None:
        held = self._logs.setdefault(format, (record.line, []))[1]
        held.append(source)
        limits.few_enough(held)
        self._held += record.weight
        if self._held > limits.LOG_FACTOR:
            size = limits.LOG_FACTOR * limits.MAX_BYTES // limits.MIB
            values = limits.LOG_FACTOR * limits.MAX_VALUES
            raise InputError(f"over {size} MiB or {values:,} values, the limit for a log")

    def _format_of(self, source: Fields) -> str | None:
        if self._format not in DIALECTS and self._format is not None:
            return self._format
        if self._format is None:
            for name, (matches, _) in (_DOCUMENTS | _LOGS).items():
                if matches(source):
                    return name
        return _MESSAGE_LOG if self._is_message(source) else None

    def _is_message(self, value: object) -> bool:
        source = fields(value)
        if "messages" in source or "message" in source:
            return False
        return "role" in source or read_message(source, self._dialect) is not None

    def _document(self, format: str | None, source: Fields) -> Iterator[Conversation]:
        if format is not None:
            yield from _DOCUMENTS[format][1](source)
        elif (messages := labelled.find_messages(source)) is not None:
            yield None, read_all(messages, self._dialect)
        else:
            raise InputError(self._no_transcript())

    def _log(self, format: str, records: list[Fields]) -> Iterator[Conversation]:
        if format == _MESSAGE_LOG:
            yield None, read_all(records, self._dialect)
        else:
            yield from _LOGS[format][1](records)

    def _runs(
        self, line: int, place: str, source: Fields, conversations: Iterator[Conversation]
    ) -> Iterator[Run | InputError]:
        found = 0
        try:
            for own_id, messages in conversations:
                run = Run(own_id or f"{self._name}:{line}{place}", assemble(messages))
                if not run.steps:
                    continue
                found += 1
                if found > 1:  # A sub-agent, or another session of a log.
                    yield run if own_id else replace(run, id=f"{run.id}/{found}")
                    continue
                run = labelled.described(run, source)
                try:
                    yield labelled.with_label(run, source) if self._labels else run
                except InputError as error:
                    yield self._error(line, str(error), place)
                    yield run
            if not found:
                what = f"read as {self._format}, it " if self._format else ""
                raise InputError(f"{what}has no steps: there is no model reply in it")
        except InputError as error:
            yield self._error(line, str(error), place)

    def _no_transcript(self) -> str:
        kind = f"in the format {self._format}" if self._format else "in any known format"
        return f'not a transcript {kind}; expected a list of messages, or an object with "messages"'

    def _error(self, line: int, cause: str, place: str = "") -> InputError:
        return InputError(f"{self._name}:{line}{place}: {cause}")
