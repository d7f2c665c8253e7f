"""Labels from a CSV of ``id,loop``, as a spreadsheet saves it."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from loopfuse.errors import InputError
from loopfuse.scan.label_sheet import id_cell

_MAX_MIB = 64
#: A title or a note may stand above the header.
_HEADER_WITHIN = 20
_ID_COLUMNS = ("id", "run_id", "run")
_LOOP_COLUMNS = ("loop", "is_loop", "label")
# Spreadsheets write TRUE and FALSE in the language of their menus.
_YES = "true yes y 1 1.0 1,0 loop looping wahr vrai verdadero 예 네 はい 是"
_NO = "false no n 0 0.0 0,0 healthy good falsch faux falso 아니요 아니오 いいえ 否"
_LOOPS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)


def read_labels(path: str | Path) -> dict[str, bool]:
    """Whether each run loops, by the ``id_cell`` of its id. A blank cell is no label."""
    try:
        with open(path, "rb") as file:
            data = file.read((_MAX_MIB << 20) + 1)
        if len(data) > _MAX_MIB << 20:
            raise InputError(f"over {_MAX_MIB} MiB, the limit for a label file")
        return _labels(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f'{path}: not UTF-8 text; save it as "CSV UTF-8"') from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def list_some(names: Iterable[str]) -> str:
    """The first few of many names, for a message."""
    names = list(names)
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(name[:200] for name in names[:5]) + more


def _labels(text: str) -> dict[str, bool]:
    labels: dict[str, bool] = {}
    lines: dict[str, int] = {}
    conflicts = []
    for line, run_id, cell in _cells(text):
        if not (word := _word(cell)):
            continue
        if word not in _LOOPS:
            raise InputError(f"line {line}: {cell[:40]!r} is no label; write yes, no or nothing")
        if not run_id:
            raise InputError(f"line {line}: the label has no id")
        first = lines.setdefault(run_id, line)
        if labels.setdefault(run_id, _LOOPS[word]) != _LOOPS[word]:
            conflicts.append(f"{run_id[:150]} (lines {first} and {line})")
    if conflicts:
        raise InputError(f"labelled both loop and healthy: {list_some(conflicts)}")
    if not labels:
        raise InputError("has no labels yet; put yes or no under loop")
    return labels


def _cells(text: str) -> Iterator[tuple[int, str, str]]:
    """The line, id and label of each row. The separator is the one that reveals the header."""
    lines = io.StringIO(text, newline="")
    for start, heading in enumerate(islice(lines, _HEADER_WITHIN), 1):
        for separator in ",;\t|":
            header = next(csv.reader([heading[:10_000]], delimiter=separator), [])
            if columns := _columns(header):
                for line, row in _rows(lines, separator, start):
                    run_id, cell = (row[at] if at < len(row) else "" for at in columns)
                    if _columns(row) != columns:  # Sheets that were joined repeat it.
                        yield line, id_cell(run_id.strip()), cell
                return
    raise InputError("found no header with the columns id and loop")


def _rows(lines: Iterable[str], separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    # Strict, or a quotation mark that is never closed would swallow the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for row in reader:
            yield line, row
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: not valid CSV ({error}); check its quotes") from None


def _columns(header: list[str]) -> tuple[int, int] | None:
    names = [_word(cell).replace(" ", "_").strip('?#_"') for cell in header]
    ids, loops = ([names.index(n) for n in of if n in names] for of in (_ID_COLUMNS, _LOOP_COLUMNS))
    return (ids[0], loops[0]) if ids and loops else None


def _word(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().casefold()
