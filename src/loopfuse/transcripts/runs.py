"""Read the runs of transcript files, in a given format or the one that is detected."""

import logging
import os
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from loopfuse._values import Fields, fields, items, printable
from loopfuse.errors import InputError
from loopfuse.transcripts import limits
from loopfuse.transcripts.assemble import assemble
from loopfuse.transcripts.copies import SeenSteps
from loopfuse.transcripts.files import STDIN, Record, read_records
from loopfuse.transcripts.folders import identity, list_folder
from loopfuse.transcripts.formats import (
    atif,
    claude_code,
    codex,
    labelled,
    openinference,
    otel,
    spans,
    swe_agent,
)
from loopfuse.transcripts.model import Run
from loopfuse.transcripts.parse import PARSERS, parse_message, parse_messages

log = logging.getLogger("loopfuse")


@dataclass(frozen=True, slots=True, eq=False)
class Format:
    """A transcript format: how the JSON objects of a file become runs."""

    name: str
    read: Callable[[Any], Iterable[Run]]
    """Takes one object or, with ``whole_file``, the list of all objects of a file."""
    whole_file: bool = False


_CLAUDE_CODE = Format("claude-code", claude_code.read, whole_file=True)
_CODEX = Format("codex", codex.read, whole_file=True)

#: The formats that are not plain message lists, each with the test that detects it, if any.
_BUILT_IN: dict[Format, Callable[[Fields], bool] | None] = {
    Format("atif", atif.read): atif.matches,
    Format("swe-agent", swe_agent.read): swe_agent.matches,
    Format("mini-swe-agent", swe_agent.read_mini): swe_agent.matches_mini,
    _CLAUDE_CODE: claude_code.matches,
    _CODEX: codex.matches,
    Format("spans", partial(spans.read, [openinference.read, otel.read]), True): spans.matches,
    Format("otel", partial(spans.read, [otel.read]), whole_file=True): None,
    Format("openinference", partial(spans.read, [openinference.read]), whole_file=True): None,
}

FORMATS = (*PARSERS, *(format.name for format in _BUILT_IN))


def read_runs(
    paths: Iterable[str | Path], *, format: str | Format | None = None, labels: bool = True
) -> Iterator[Run | InputError]:
    """Stream the runs of files, folders and ``-``. An error is yielded, and the rest is read.

    A file that is named more than once is read once. A run with a malformed label comes without it,
    after an error. With ``labels=False`` no label is looked at.
    """
    format = _find_format(format.lower()) if isinstance(format, str) else format
    return _read_paths([paths] if isinstance(paths, str | Path) else paths, format, labels)


def _find_format(name: str) -> str | Format:
    """A built-in or installed format. The name of a provider stays a name."""
    if name in FORMATS:
        return next((format for format in _BUILT_IN if format.name == name), name)
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    plugins = {plugin.name.lower(): plugin for plugin in entry_points(group="loopfuse.formats")}
    if name not in plugins:
        raise InputError(f"unknown format {name!r}; choose from {', '.join([*FORMATS, *plugins])}")
    if not isinstance(format := plugins[name].load(), Format):
        raise InputError(f"the entry point {plugins[name].value} is not a Format")
    return format


def _read_paths(
    paths: Iterable[str | Path], format: str | Format | None, labels: bool
) -> Iterator[Run | InputError]:
    done: set[Hashable] = set()
    seen = SeenSteps()

    def read(file: Path, *, in_folder: bool) -> Generator[Run | InputError, None, bool]:
        """Returns False for a file of a folder that turns out to be no transcript."""
        key = STDIN if str(file) == STDIN else identity(file)
        if key in done:
            return True
        for number, item in enumerate(_FileReader(file, format, labels, seen).runs()):
            may_be_stray = in_folder and not number and isinstance(item, InputError)
            if may_be_stray and not _is_custom(format) and _is_other_json(file):
                return False
            yield item
        done.add(key)
        return True

    for path in map(Path, paths):
        if str(path) == STDIN or not os.path.isdir(path):
            yield from read(path, in_folder=False)
            continue
        listing = list_folder(path)
        yield from listing.errors
        strays = []
        for file in listing.files:
            if not (yield from read(file, in_folder=True)):
                strays.append(file)
        _warn(path, "hold no transcript", strays)
        _warn(path, "are hidden, or not named like a transcript", listing.left_out)
        if len(strays) == len(listing.files) and not listing.errors:
            yield InputError(f"{path}: holds no .json, .jsonl, .ndjson or .traj transcript")


def _is_custom(format: str | Format | None) -> bool:
    return isinstance(format, Format) and format not in _BUILT_IN


def _is_other_json(file: Path) -> bool:
    """Whether a file is valid JSON with no trace of a transcript, not even a damaged one."""
    try:
        return not any(r.problem or _resembles_transcript(r.value) for r in read_records(file))
    except InputError:
        return False


def _resembles_transcript(value: object, depth: int = 4) -> bool:
    source = fields(value)
    if (
        any(matches and matches(source) for matches in _BUILT_IN.values())
        or not isinstance(source.get("messages", {}), dict)
        or ("role" in source and "content" in source)
        or "tool_calls" in source
        or ((message := parse_message(source)) is not None and message.role != "other")
    ):
        return True
    members = items(value)[:3] or source.values()
    return depth > 0 and any(_resembles_transcript(member, depth - 1) for member in members)


def _warn(folder: Path, reason: str, paths: list[Path]) -> None:
    if paths:
        names = ", ".join(path.relative_to(folder).as_posix() for path in paths[:5])
        more = f" and {len(paths) - 5:,} more" * (len(paths) > 5)
        log.warning("%s", printable(f"{folder}: left out files that {reason}: {names}{more}"))


class _FileReader:
    def __init__(
        self, path: Path, format: str | Format | None, labels: bool, seen: SeenSteps
    ) -> None:
        self._seen = seen
        self._path = STDIN if str(path) == STDIN else path
        with suppress(ValueError, OSError):  # So that ids do not depend on how a path is spelt.
            path = path.relative_to(Path.cwd())
        self._name = "stdin" if self._path == STDIN else path.as_posix()
        self._labels = labels
        self._format = format if isinstance(format, Format) else None
        self._format_name = format.name if isinstance(format, Format) else format
        self._parser = PARSERS.get(format) if isinstance(format, str) else None
        # A provider's messages come either as a list in one object, or one on each line.
        self._message_list = Format("messages", self._read_messages)
        self._message_log = Format("messages", self._read_messages, whole_file=True)
        self._logs: dict[Format, tuple[int, list[Fields]]] = {}
        self._log_weight = 0.0
        self._first_unknown_line: int | None = None

    def runs(self) -> Iterator[Run | InputError]:
        errors = 0
        try:
            for record in read_records(self._path):
                for item in self._read_record(record):
                    yield item
                    errors = errors + 1 if isinstance(item, InputError) else 0
                    if errors >= limits.MAX_ERRORS:
                        raise InputError(f"{errors} errors in a row; the rest is not read")
        except InputError as error:
            yield InputError(f"{self._name}: {error}")
            return  # A log that was read only in part would pass as a whole run.
        if self._logs.keys() - {self._message_log}:
            self._logs.pop(self._message_log, None)  # A log's "system" lines look like messages.
        elif self._first_unknown_line is not None:
            yield InputError(f"{self._name}:{self._first_unknown_line}: {self._no_transcript()}")
        for format, (line, records) in self._logs.items():
            yield from self._read_runs(format, records, f"{self._name}:{line}")

    def _read_record(self, record: Record) -> Iterator[Run | InputError]:
        value, place = record.value, f"{self._name}:{record.line}"
        if record.problem:
            yield InputError(f"{place}: {record.problem}")
        elif not isinstance(value, list):
            yield from self._read_object(record, fields(value), place)
        elif not value or any(self._is_message(item) for item in value[:3]):
            yield from self._read_object(record, {"messages": value}, place)
        elif not any(isinstance(item, dict | list) for item in value[:3]):
            yield InputError(f"{place}: {self._no_transcript()}")
        else:
            share = record._replace(weight=record.weight / len(value))
            for number, item in enumerate(value, 1):
                source = {"messages": item} if isinstance(item, list) else fields(item)
                yield from self._read_object(share, source, f"{place}#{number}")

    def _read_object(
        self, record: Record, source: Fields, place: str
    ) -> Iterator[Run | InputError]:
        format = self._format or self._detect(source)
        if format is None:
            self._first_unknown_line = self._first_unknown_line or record.line
        elif not format.whole_file:
            yield from self._read_runs(format, source, place)
        else:
            records = self._logs.setdefault(format, (record.line, []))[1]
            records.append(source)
            self._log_weight += record.weight
            limits.check_log(records, self._log_weight)

    def _detect(self, source: Fields) -> Format | None:
        """The format of an object, or None for what may be one of a log's bookkeeping lines."""
        for format, matches in () if self._parser else _BUILT_IN.items():
            if matches and matches(source):
                return format
        if self._is_message(source):
            return self._message_log
        return self._message_list if "type" not in source or labelled.has_messages(source) else None

    def _is_message(self, value: object) -> bool:
        source = fields(value)
        if _is_custom(self._format) or "messages" in source or "message" in source:
            return False
        return "role" in source or parse_message(source, self._parser) is not None

    def _read_messages(self, source: Fields | list[Fields]) -> Iterator[Run]:
        messages = source if isinstance(source, list) else labelled.find_messages(source)
        if messages is None:
            raise InputError(self._no_transcript())
        yield Run("", assemble(parse_messages(messages, self._parser)))

    def _read_runs(self, format: Format, source: object, place: str) -> Iterator[Run | InputError]:
        # In our formats, the keys of the labelled format describe the object's first run.
        about = fields(source) if format in _BUILT_IN or format is self._message_list else {}
        found = 0
        try:
            for found, run in enumerate((run for run in format.read(source) if run.steps), 1):
                if format in (_CLAUDE_CODE, _CODEX):
                    sessions = codex.lineage(items(source)) if format is _CODEX else []
                    run = self._seen.without_copies(run, sessions)
                    if not run.steps:
                        continue
                default_id = place if found == 1 else f"{place}/{found}"
                unlabelled = labelled.with_metadata(run, about, default_id)
                try:
                    label = about.get("label", run.label) if self._labels else None
                    yield labelled.with_label(unlabelled, label)
                except InputError as error:
                    yield InputError(f"{place}: {error}")
                    yield unlabelled
                about = {}
            if not found:
                what = f"read as {self._format_name}, it " if self._format_name else ""
                raise InputError(f"{what}has no steps: there is no model reply in it")
        except InputError as error:
            yield InputError(f"{place}: {error}")
        except Exception as error:  # A user's format may raise anything on an unexpected object.
            yield InputError(f"{place}: the format {format.name} raised {error!r:.200}")

    def _no_transcript(self) -> str:
        kind = f"the format {self._format_name}" if self._format_name else "any known format"
        return (
            f'not a transcript in {kind}; expected a list of messages, or an object with "messages"'
        )
