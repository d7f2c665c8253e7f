"""The CSV that ``scan --labels-out`` writes, for a person to fill in."""

import csv
from pathlib import Path

from loopfuse.cli.options import check_folder
from loopfuse.errors import InputError
from loopfuse.scan import Scanned
from loopfuse.scan.cells import id_cell

_HEADER = ["id", "loop", "found"]


class Sheet:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._found: dict[str, str] = {}
        self.duplicates = 0
        """Runs that got no row, since an earlier one has their id."""
        check_folder(path)
        self._protect()

    def add(self, scanned: Scanned) -> None:
        cell, verdict = id_cell(scanned.run.id), scanned.verdict
        self.duplicates += cell in self._found
        found = f"{verdict.action} at step {verdict.step} ({verdict.kind})" if verdict.kind else ""
        self._found.setdefault(cell, found)

    def write(self) -> None:
        self._protect()  # Again: someone may have begun on it during the scan.
        # Without the BOM, Excel garbles Korean and Japanese.
        with self._path.open("w", encoding="utf-8-sig", newline="") as file:
            rows = ([cell, "", found] for cell, found in self._found.items())
            csv.writer(file).writerows([_HEADER, *rows])

    def _protect(self) -> None:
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
