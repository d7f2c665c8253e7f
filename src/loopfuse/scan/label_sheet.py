"""The CSV that ``scan --labels-out`` writes, for a person to fill in, and its id cells."""

import csv
import io
import re
from pathlib import Path

from loopfuse._values import printable
from loopfuse.errors import InputError
from loopfuse.scan.private_file import write_private
from loopfuse.scan.runs import Scanned

_HEADER = ["id", "loop", "found"]
# A spreadsheet runs what looks like a formula (also after a semicolon, which splits cells in many
# locales), and rewrites a number that has leading zeros or many digits.
_NEEDS_ESCAPE = re.compile(r"(?:^|(?<=;))(?=\"?[-+=@－＋＝＠])|^(?=0\d+$|\d{12,}$)")


def id_cell(run_id: str) -> str:
    """A run's id as a safe CSV cell. Compare a cell with an id by passing both through this."""
    parts = (part.lstrip("' ") for part in printable(run_id).rstrip().split(";"))
    return _NEEDS_ESCAPE.sub("'", ";".join(parts))


class LabelSheet:
    """Collects a row for each run. It never overwrites a file that someone has written in."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: dict[str, str] = {}
        self.duplicates = 0
        """Runs that got no row, since an earlier one has their id."""
        self._refuse_overwrite()

    def add(self, scanned: Scanned) -> None:
        cell, verdict = id_cell(scanned.run.id), scanned.verdict
        self.duplicates += cell in self._found
        found = f"{verdict.action} at step {verdict.step} ({verdict.kind})" if verdict.kind else ""
        self._found.setdefault(cell, found)

    def write(self) -> None:
        self._refuse_overwrite()  # Someone may have edited the file during the scan.
        sheet = io.StringIO(newline="")
        rows = ([cell, "", found] for cell, found in self._found.items())
        csv.writer(sheet).writerows([_HEADER, *rows])
        # Without the BOM, Excel garbles Korean and Japanese.
        write_private(self._path, sheet.getvalue().encode("utf-8-sig"))

    def _refuse_overwrite(self) -> None:
        if self._path.is_file() and not self._is_blank():
            raise InputError(f"{self._path}: has labels or other content; choose another name")

    def _is_blank(self) -> bool:
        """Whether the file is empty, or a sheet of ours that nobody has written in."""
        try:
            with self._path.open(encoding="utf-8-sig", newline="") as file:
                rows = csv.reader(file)
                return next(rows, _HEADER) == _HEADER and all(
                    len(row) == len(_HEADER) and not row[1] for row in rows
                )
        except (UnicodeDecodeError, csv.Error):
            return False
