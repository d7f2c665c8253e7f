"""Find the thresholds that catch most within a tolerance.

First ``drain`` and ``nudge_at``, which decide what is flagged; then ``stop_at``, which decides what
is stopped. The candidates do not depend on the runs, so each is replayed once for all folds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from scipy.stats import qmc

from loopfuse.config import Loops
from loopfuse.transcripts import Run
from loopfuse.tuning.figures import Counts, Flagged, Share, hits_of, totals_of
from loopfuse.tuning.scored import ScoredRun, first_flags
from loopfuse.tuning.tolerance import Tolerance

IntArray = NDArray[np.int64]
Mask = NDArray[np.bool_]
Points = NDArray[np.float64]

_CANDIDATES = 1024
_DRAIN = (0.1, 0.95)
_NUDGE_AT = (0.15, 10.0)
#: From ``nudge_at``, each ``stop_at`` is this much above the last, up to the highest.
_STOP_RATIO, _HIGHEST_STOP = 1.08, 40.0
_MORE_PATIENCE = (0, 1, 2, 4, 8)
#: The distance to keep from a worse setting. It is logarithmic, so this is about 15%.
_MARGIN = 0.14
#: A change of 0.1 in ``drain`` counts like one of 30% in a threshold.
_DRAIN_SCALE = 2.6
#: Settings whose waste cut differs by less than this are equally good.
SAME_WASTE = 0.01
_CAUGHT, _WASTE = map(Counts._fields.index, ("caught", "waste_cut"))


class Search:
    """A search for thresholds. ``start`` holds the present ones, and all other settings."""

    def __init__(
        self,
        runs: Sequence[Run],
        scored_runs: Sequence[ScoredRun],
        start: Loops,
        folds: Sequence[int] | None = None,
        *,
        seed: int = 0,
        drain: tuple[float, float] = _DRAIN,
    ) -> None:
        self._runs, self._scored_runs = runs, scored_runs
        self._folds = list(folds or [0] * len(runs))
        with_spans = [with_span(run) for run in runs]
        self._totals = np.zeros((max(self._folds, default=0) + 1, len(Counts._fields)), np.int64)
        np.add.at(self._totals, self._folds, [totals_of(run) for run in with_spans])
        self._hits = cache(lambda index, nudge, stop: hits_of(with_spans[index], nudge, stop))
        self._replayed: dict[tuple[Loops, bool], IntArray] = {}
        self._flagged: dict[tuple[float, float], list[int]] = {}
        unit = qmc.Sobol(2, rng=seed).random(_CANDIDATES)
        drains = np.interp(unit[:, 0], (0, 1), drain)
        nudges = np.exp(np.interp(unit[:, 1], (0, 1), np.log(_NUDGE_AT)))
        self._nudging = [start] + [
            _changed(start, drain=drain, nudge_at=nudge, stop_at=max(nudge, start.stop_at))
            for drain, nudge in zip(drains.round(2).tolist(), nudges.round(2).tolist(), strict=True)
        ]

    def best(self, tolerance: Tolerance, *, without: int | None = None) -> Loops:
        """The best settings for all runs, or for all but one fold's."""
        used = np.arange(len(self._totals)) != without
        nudging = self._best_nudging(tolerance, used)
        if not nudging.stop:
            return nudging
        # A replay cannot show what an agent gains from patience, so it is never lowered. It is
        # raised only where that alone keeps the stops within the tolerance.
        for more in _MORE_PATIENCE:
            loops, fits = self._best_stopping(nudging, more, tolerance, used)
            if fits:
                return loops
        return self._best_stopping(nudging, 0, tolerance, used)[0]

    def held_out(self, tolerance: Tolerance) -> list[Flagged]:
        """Each run under the settings that are best for the other folds."""
        chosen = {fold: self.best(tolerance, without=fold) for fold in set(self._folds)}
        return [
            Flagged(run, *first_flags(scored, chosen[fold]))
            for run, scored, fold in zip(self._runs, self._scored_runs, self._folds, strict=True)
        ]

    def _best_nudging(self, tolerance: Tolerance, used: Mask) -> Loops:
        candidates = self._nudging
        # Only nudges count here, since ``stop_at`` is chosen afterwards.
        hits, totals = self._sums(candidates, used, until_nudge=True)
        points = np.array([(c.drain * _DRAIN_SCALE, math.log(c.nudge_at)) for c in candidates])
        good = _lowest(_excess(hits, totals, tolerance, "false_alarms"))
        # The starting setting was not fitted to these runs, so it may use the whole budget.
        good[0] |= _fits(hits[0], totals, tolerance, "false_alarms")
        good = _lowest(-hits[:, _CAUGHT], good)
        return candidates[0 if good[0] else _nearest(points, _with_margin(points, good))]

    def _best_stopping(
        self, nudging: Loops, more_patience: int, tolerance: Tolerance, used: Mask
    ) -> tuple[Loops, bool]:
        count = max(math.ceil(math.log(_HIGHEST_STOP / nudging.nudge_at, _STOP_RATIO)), 1)
        stops = (round(nudging.nudge_at * _STOP_RATIO**n, 2) for n in range(1, count + 1))
        candidates = [
            _changed(nudging, stop_at=stop, patience=nudging.patience + more_patience)
            for stop in (nudging.stop_at, *(stop for stop in stops if stop > nudging.nudge_at))
        ]
        hits, totals = self._sums(candidates, used)
        points = np.log([[candidate.stop_at] for candidate in candidates])
        healthy = _excess(hits, totals, tolerance, "healthy_stopped")
        successes = _excess(hits, totals, tolerance, "successes_stopped")
        # Stopping sooner always cuts more waste, so the margin has to be kept before that counts.
        good = _lowest(successes, _with_margin(points, _lowest(healthy)))
        good = _lowest(-hits[:, _CAUGHT], good)
        good = _lowest(-hits[:, _WASTE], good, SAME_WASTE * totals[_WASTE])
        chosen = _nearest(points, good)
        fits = _fits(hits[chosen], totals, tolerance, "healthy_stopped", "successes_stopped")
        return candidates[chosen], fits

    def _sums(
        self, candidates: list[Loops], used: Mask, *, until_nudge: bool = False
    ) -> tuple[IntArray, IntArray]:
        """Each candidate's hits over the folds in use, and their totals."""
        hits = np.array([self._replay(candidate, until_nudge) for candidate in candidates])
        return hits[:, used].sum(1), self._totals[used].sum(0)

    def _replay(self, loops: Loops, until_nudge: bool) -> IntArray:
        if (by_fold := self._replayed.get((loops, until_nudge))) is not None:
            return by_fold
        # A run that is never flagged stays so, whatever the settings for stopping are.
        nudging = (loops.drain, loops.nudge_at)
        flagged, rows = [], []
        for index in self._flagged.get(nudging, range(len(self._runs))):
            nudge, stop = first_flags(self._scored_runs[index], loops, until_nudge=until_nudge)
            if nudge or stop:
                flagged.append(index)
                rows.append(self._hits(index, nudge, stop))
        self._flagged[nudging] = flagged
        self._replayed[loops, until_nudge] = by_fold = np.zeros_like(self._totals)
        if rows:
            np.add.at(by_fold, [self._folds[index] for index in flagged], rows)
        return by_fold


def _changed(loops: Loops, **thresholds: float) -> Loops:
    return loops.model_copy(update=thresholds)


def with_span(run: Run) -> Run:
    """Take a loop without spans to loop throughout, so that an earlier stop counts as better."""
    if run.label is None or not run.label.loop or run.label.spans:
        return run
    return replace(run, label=replace(run.label, spans=((1, len(run.steps)),)))


def _fits(hits: IntArray, totals: IntArray, tolerance: Tolerance, *names: str) -> bool:
    shares = dict(zip(Counts._fields, map(Share, hits.tolist(), totals.tolist()), strict=True))
    return not any(shares[name].exceeds(getattr(tolerance, name)) for name in names)


def _excess(hits: IntArray, totals: IntArray, tolerance: Tolerance, name: str) -> IntArray:
    column = Counts._fields.index(name)
    # A threshold placed to flag k of n runs flags (k + 1) / (n + 1) of new ones, on average.
    allowed = max(math.floor(getattr(tolerance, name) * (totals[column] + 1) + 1e-9) - 1, 0)
    excess: IntArray = np.maximum(hits[:, column] - allowed, 0)
    return excess


def _lowest(values: IntArray, among: Mask | None = None, slack: float = 0) -> Mask:
    """Those of ``among`` whose value is within ``slack`` of the lowest."""
    among = np.ones(len(values), bool) if among is None else among
    least: Mask = among & (values <= values[among].min() + slack)
    return least


def _with_margin(points: Points, plateau: Mask) -> Mask:
    """Of equally good candidates, those a margin away from any worse one, or else the farthest."""
    if plateau.all():
        return plateau
    depth = KDTree(points[~plateau]).query(points)[0]
    inside: Mask = plateau & (depth >= min(_MARGIN, depth[plateau].max()))
    return inside


def _nearest(points: Points, among: Mask) -> int:
    """The candidate that is most like the first, which is the present setting."""
    return int(np.where(among, np.linalg.norm(points - points[0], axis=1), np.inf).argmin())
