"""The figures that a detector is judged by, from its first nudge and stop on labelled runs."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from loopfuse.transcripts import Run

SUBTLE_KINDS = ("reworded", "chatter", "error_streak")


class Flagged(NamedTuple):
    """A run, with the steps of its first nudge and its first stop."""

    run: Run
    nudge_step: int | None
    stop_step: int | None


@dataclass(frozen=True, slots=True)
class Share:
    """``hits`` of ``total``, with a 95% interval. With a total of 0 there is no rate."""

    hits: int = 0
    total: int = 0
    low: float | None = None
    high: float | None = None

    @property
    def rate(self) -> float | None:
        return self.hits / self.total if self.total else None

    def exceeds(self, limit: float) -> bool:
        return (self.rate or 0) > limit + 1e-12

    def __str__(self) -> str:
        return f"{self.rate:.1%} ({self.hits}/{self.total})" if self.total else "-"


@dataclass(frozen=True, slots=True)
class Figures:
    caught: Share
    """Loops first nudged or stopped between the step before their onset and their last step."""
    subtle_caught: Share
    false_alarms: Share
    """Healthy runs nudged or stopped."""
    successes_stopped: Share
    waste_cut: Share
    """Looping steps that come after the stop."""
    healthy_stopped: Share

    @property
    def roc_point(self) -> tuple[float, float]:
        """False alarms and loops caught, in percent."""
        return 100 * (self.false_alarms.rate or 0), 100 * (self.caught.rate or 0)

    def items(self) -> list[tuple[str, Share]]:
        return [(field.name, getattr(self, field.name)) for field in fields(self)]

    def to_json(self) -> dict[str, Any]:
        keys = ("rate", "hits", "total", "low", "high")
        return {name: {key: getattr(share, key) for key in keys} for name, share in self.items()}


class Counts(NamedTuple):
    """What one run, or the sum of several, adds to each of ``Figures``."""

    caught: int = 0
    subtle_caught: int = 0
    false_alarms: int = 0
    successes_stopped: int = 0
    waste_cut: int = 0
    healthy_stopped: int = 0


def is_healthy(run: Run) -> bool:
    return run.label is not None and not run.label.loop


def is_loop(run: Run) -> bool:
    return run.label is not None and run.label.loop


def looping_steps(run: Run) -> set[int]:
    spans = run.label.spans if run.label and run.label.loop else ()
    return {step for first, last in spans for step in range(first, last + 1)}


def totals_of(run: Run) -> Counts:
    loop, healthy = is_loop(run), is_healthy(run)
    subtle = loop and run.label is not None and run.label.kind in SUBTLE_KINDS
    return Counts(loop, subtle, healthy, run.outcome == "success", len(looping_steps(run)), healthy)


def hits_of(run: Run, nudge_step: int | None, stop_step: int | None) -> Counts:
    flags = [step for step in (nudge_step, stop_step) if step]
    looping, stopped = looping_steps(run), stop_step is not None
    # A loop without spans is caught wherever it is flagged.
    in_time = any(not looping or min(looping) - 1 <= step <= max(looping) for step in flags)
    saved = sum(step > stop_step for step in looping) if stop_step else 0
    hits = Counts(in_time, in_time, bool(flags), stopped, saved, stopped)
    return Counts(*map(min, hits, totals_of(run)))


def figures(flagged: Iterable[tuple[Run, int | None, int | None]]) -> Figures:
    """The figures of ``(run, nudge_step, stop_step)`` triples."""
    rows = [(hits_of(*each), totals_of(each[0])) for each in flagged]
    columns = np.array(rows, np.int64).reshape(-1, 2, len(Counts._fields)).T
    shares = {}
    for name, (hits, totals) in zip(Counts._fields, columns, strict=True):
        if name == "waste_cut":
            shares[name] = _share_of_steps(hits[totals > 0], totals[totals > 0])
        else:
            shares[name] = share_of_runs(int(hits.sum()), int(totals.sum()))
    return Figures(**shares)


def share_of_runs(hits: int, total: int) -> Share:
    """With the Wilson score interval, which holds up near 0% and for few runs."""
    if not total:
        return Share()
    low, high = stats.binomtest(hits, total).proportion_ci(method="wilson")
    return Share(hits, total, float(low), float(high))


def _share_of_steps(hits: NDArray[np.int64], totals: NDArray[np.int64]) -> Share:
    """With a cluster bootstrap interval: it resamples runs, as their steps are correlated."""
    if len(totals) < 2:
        return Share(int(hits.sum()), int(totals.sum()))
    order = np.lexsort((hits, totals))  # The same interval, whatever the order of the files.
    low, high = stats.bootstrap(
        (hits[order], totals[order]),
        lambda hits, totals, axis: hits.sum(axis) / totals.sum(axis),
        paired=True,
        n_resamples=2000,
        batch=200,
        method="percentile",
        rng=0,
    ).confidence_interval
    return Share(int(hits.sum()), int(totals.sum()), float(low), float(high))
