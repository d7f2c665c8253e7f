"""The pages of ``eval`` and ``tune``: the report of a scan, under figures from labels."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from loopfuse.config import Config
from loopfuse.errors import InputError
from loopfuse.report.page import write_page
from loopfuse.report.summary import Summary
from loopfuse.scan import Scanned
from loopfuse.tuning.figures import Figures, hits_of, totals_of


class Table(NamedTuple):
    """Cells are shown as ``str`` gives them."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def write_eval_page(
    path: Path,
    runs: Iterable[Scanned | InputError],
    config: Config,
    figures: Figures,
    *,
    tables: Sequence[Table] = (),
    notes: Sequence[str] = (),
) -> None:
    """``runs`` carry their labels, and were scanned with ``config``."""
    write_page(
        path, "eval.html", _summary(runs), config, figures=figures, tables=tables, notes=notes
    )


def write_tune_page(
    path: Path,
    runs: Iterable[Scanned | InputError],
    config: Config,
    *,
    before: Figures,
    after: Figures,
    curve: Sequence[Figures],
    max_false_alarms: float,
    tables: Sequence[Table] = (),
    notes: Sequence[str] = (),
) -> None:
    """``config`` holds the tuned settings, and ``curve`` what other tolerances would give."""
    write_page(
        path,
        "tune.html",
        _summary(runs),
        config,
        before=before,
        figures=after,
        curve=sorted({_point(each) for each in curve}),
        marks={"before": _point(before), "after": _point(after)},
        limit=100 * max_false_alarms,
        tables=tables,
        notes=notes,
    )


def _point(figures: Figures) -> tuple[float, float]:
    return 100 * (figures.false_alarms.rate or 0), 100 * (figures.caught.rate or 0)


def _summary(runs: Iterable[Scanned | InputError]) -> Summary:
    summary = Summary()
    for scanned in runs:
        if isinstance(scanned, InputError):
            summary.unreadable += 1
        else:
            summary.add(scanned, _mistake(scanned))
    return summary


def _mistake(scanned: Scanned) -> str:
    hits = hits_of(scanned.run, scanned.nudge_step, scanned.stop_step)
    if hits.false_alarms:
        return "false alarm"
    if hits.caught < totals_of(scanned.run).caught:
        return "missed"
    return "success stopped" if hits.successes_stopped else ""
