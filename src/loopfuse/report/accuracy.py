"""What the pages of ``eval`` and ``tune`` add to that of a scan: mistakes, and the trade-off."""

from collections.abc import Iterable

from loopfuse.report.summary import Summary
from loopfuse.scan import Scanned
from loopfuse.tuning.figures import Figures, hits_of, totals_of


def summarise_labelled(runs: Iterable[Scanned]) -> Summary:
    """A summary that lists first the runs whose verdicts disagree with their labels."""
    summary = Summary()
    for scanned in runs:
        summary.add(scanned, _mistake(scanned))
    return summary


def trade_off(
    before: Figures, after: Figures, curve: Iterable[Figures], max_false_alarms: float
) -> dict[str, object]:
    """The chart of loops caught against false alarms, in percent."""
    return {
        "curve": sorted(set(map(_point, curve))),
        "marks": {"before": _point(before), "after": _point(after)},
        "limit": 100 * max_false_alarms,
    }


def _point(figures: Figures) -> tuple[float, float]:
    return 100 * (figures.false_alarms.rate or 0), 100 * (figures.caught.rate or 0)


def _mistake(scanned: Scanned) -> str:
    hits = hits_of(scanned.run, scanned.nudge_step, scanned.stop_step)
    if hits.false_alarms:
        return "false alarm"
    if hits.caught < totals_of(scanned.run).caught:
        return "missed"
    return "success stopped" if hits.successes_stopped else ""
