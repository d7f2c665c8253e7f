"""Run ids as cells of a label sheet."""

import re

from loopfuse._values import printable

# A spreadsheet runs what looks like a formula (also after a semicolon, which splits cells in many
# locales), and rewrites a number that has leading zeros or many digits.
_LIVE_CELL = re.compile(r"(?:^|(?<=;))(?=\"?[-+=@－＋＝＠])|^(?=0\d+$|\d{12,}$)")


def id_cell(run_id: str) -> str:
    """A run's id as a safe CSV cell. A cell and an id match if this makes the same of both."""
    parts = (part.lstrip("' ") for part in printable(run_id).rstrip().split(";"))
    return _LIVE_CELL.sub("'", ";".join(parts))
