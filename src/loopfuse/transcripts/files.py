"""Read JSON values from files and standard input, within the limits."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

from loopfuse._values import too_deep
from loopfuse.errors import InputError
from loopfuse.transcripts import limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STDIN = "-"
#: Zstandard data starts with a frame, or with the skippable frame that pzstd writes.
_ZSTD_STARTS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
_SPACE = " \t\r\n"
_NEXT = re.compile(f"[^{_SPACE}]")
_DECODER = json.JSONDecoder(strict=False)
_LOOK_AHEAD = 8

Line = tuple[int, bytes]


class Record(NamedTuple):
    """One JSON value of a file, or in its place the reason why it cannot be read."""

    line: int
    value: Any = None
    weight: float = 0
    """Its size as a fraction of the limits on one document."""
    problem: str | None = None


def read_records(path: str | Path) -> Iterator[Record]:
    """The values of a JSON or JSONL file, which may be compressed. Raises `InputError`."""
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
            yield from _records(_lines(file))
    except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
        raise InputError(f"the compressed data is cut off or damaged ({error})") from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}") from None


class _CountingReader(io.RawIOBase):
    """Counts what is read from a stream, since a pipe cannot tell its position."""

    def __init__(self, file: IO[bytes]) -> None:
        self._read = getattr(file, "read1", file.read)
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self.count += len(data)
        return len(data)


def _decompressed(file: io.BufferedReader) -> io.BufferedIOBase:
    start = file.peek(4)[:4]  # A pipe may have fewer bytes ready.
    if start.startswith(b"\x1f"):
        return gzip.GzipFile(fileobj=file)
    is_zstd = start and any(magic.startswith(start) for magic in _ZSTD_STARTS)
    return zstd.ZstdFile(file) if is_zstd else file


def _lines(file: IO[bytes]) -> Iterator[Line]:
    """The non-blank lines, numbered. An overlong line is cut off just past the limit."""
    counted = _CountingReader(file)
    stream = _decompressed(io.BufferedReader(counted, 1 << 16))
    number = expanded = 0
    continued = False
    while line := stream.readline(limits.MIB if continued else limits.MAX_BYTES + 1):
        expanded += max(len(line), 100)  # A flood of short lines takes time too.
        if expanded > max(limits.FREE_EXPANSION, counted.count * limits.MAX_EXPANSION):
            raise InputError(f"the data expands over {limits.MAX_EXPANSION} times, the limit")
        if not continued:  # Else this is the rest of a line that was too long.
            number += 1
            text = line.removeprefix(codecs.BOM_UTF8)
            if text and not text.isspace():
                yield number, text
        continued = not line.endswith(b"\n")


def _records(lines: Iterator[Line]) -> Iterator[Record]:
    head = list(islice(lines, 1))
    if not head:
        raise InputError("is empty")
    start = head[0][1][:4096]
    if start.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in start[:4]:
        raise InputError("is not UTF-8 text (UTF-16, or binary); save it as UTF-8")
    records = list(_parse(*head[0]))
    # A first line that fails by itself is either the start of a document or a bad line of JSONL.
    if records[0].problem and records[0].weight <= 1:
        head += islice(lines, _LOOK_AHEAD)
        if not _are_whole_lines([line for _, line in head[1:]]):
            yield from _parse(head[0][0], _document(chain(head, lines)))
            return
    yield from records
    for number, line in chain(head[1:], lines):
        yield from _parse(number, line)


def _are_whole_lines(lines: list[bytes]) -> bool:
    """Whether these lines are JSONL. Within a document, two whole values never follow directly."""
    whole = [line[:1] in b"[{" and not any(r.problem for r in _parse(0, line)) for line in lines]
    return any(map(all, pairwise([*whole, len(lines) < _LOOK_AHEAD])))


def _document(lines: Iterator[Line]) -> bytearray:
    """Join the lines again, restoring blank ones so that errors name the right line."""
    data, last = bytearray(), None
    for number, line in lines:
        data += b"\n" * (number - last - 1 if last else 0) + line
        last = number
        if len(data) > limits.MAX_BYTES:
            break
    return data


def _parse(line: int, data: bytes | bytearray) -> Iterator[Record]:
    """The values in a line or document. Programs that print JSON often write several in a row."""
    brackets = data.count(b"[") + data.count(b"{")
    size, values = len(data) / limits.MAX_BYTES, (brackets + data.count(b",")) / limits.MAX_VALUES
    weight = max(size, values)
    if weight > 1:
        limit = (
            f"{limits.MAX_BYTES // limits.MIB} MiB" if size > 1 else f"{limits.MAX_VALUES:,} values"
        )
        yield Record(line, None, weight, f"over {limit}, the limit for one line or JSON document")
        return
    first_line = line
    try:
        text = data.decode()
        done = 0
        while match := _NEXT.search(text, done):
            line += text.count("\n", done, match.start())
            value, done = _DECODER.raw_decode(text, match.start())
            if brackets > limits.MAX_DEPTH and too_deep(value):
                raise RecursionError
            yield Record(line, value, weight * (done - match.start()) / len(text))
            line += text.count("\n", match.start(), done)
    except UnicodeDecodeError as error:
        line += data.count(b"\n", 0, error.start)
        yield Record(line, problem="not UTF-8 text; save the file as UTF-8")
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(text.rstrip(_SPACE))
        line = first_line + text.count("\n", 0, min(error.pos, len(text.rstrip(_SPACE))))
        cause = (
            "it is cut off"
            if is_cut
            else f"{error.msg.removesuffix(' at')} at column {error.colno}"
        )
        yield Record(line, problem=f"not valid JSON: {cause}")
    except RecursionError:
        yield Record(line, problem=f"nested over {limits.MAX_DEPTH} deep, which is the limit")
    except ValueError:
        yield Record(line, problem="a number has too many digits")
