"""Fit the thresholds to a user's runs, and say how far the result can be trusted."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from loopfuse.config import Config, Loops
from loopfuse.detector import Detector
from loopfuse.errors import InputError
from loopfuse.scan.workers import map_runs, or_raise
from loopfuse.transcripts import Format, Run
from loopfuse.tuning import advice
from loopfuse.tuning.dataset import Inputs, Progress, load
from loopfuse.tuning.evaluation import evaluate
from loopfuse.tuning.figures import Figures, Flagged, figures, is_healthy, is_loop
from loopfuse.tuning.folds import folds
from loopfuse.tuning.scored import ScoredRun, first_flags, score_run
from loopfuse.tuning.search import SAME_WASTE, Search, with_span
from loopfuse.tuning.tolerance import Tolerance

_TUNED = ("nudge_at", "stop_at", "drain", "patience")
#: The budgets of false alarms on the trade-off curve, besides the user's own.
_CURVE = (0.0, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2)


@dataclass(frozen=True, slots=True)
class Tuning:
    config: Config
    """The starting settings, with the chosen thresholds."""
    start: Config
    tolerance: Tolerance
    before: Figures
    """Of the starting settings."""
    held_out: Figures
    """Of each fold, under the thresholds that are best for the others: expect this of new runs."""
    figures: Figures
    """Of ``config`` on all the runs, as ``evaluate`` gives them."""
    curve: dict[float, Figures]
    """The held-out figures by budget of false alarms. Empty if no run is labelled a loop."""
    longest_turn: int
    """Steps in the longest turn of a good run."""
    assumed_healthy: bool
    notes: tuple[str, ...]
    runs: tuple[Run, ...] = field(repr=False)
    """Those that count, with the labels that were used."""

    @property
    def changed(self) -> bool:
        return thresholds(self.config.loops) != thresholds(self.start.loops)

    @property
    def within_budget(self) -> bool:
        return not self.tolerance.exceeded_by(self.figures)

    @property
    def step_budget(self) -> int:
        """A ``budget.steps`` whose warning no good run would have reached. It is not applied."""
        return 5 * math.ceil(max(self.longest_turn * 1.25, self.longest_turn + 5) / 5)

    def to_json(self) -> dict[str, Any]:
        return {
            "thresholds": thresholds(self.config.loops),
            "start_thresholds": thresholds(self.start.loops),
            "changed": self.changed,
            "budget": asdict(self.tolerance),
            "within_budget": self.within_budget,
            "before": self.before.to_json(),
            "held_out": self.held_out.to_json(),
            "figures": self.figures.to_json(),
            "curve": [
                {"max_false_alarms": rate, "held_out": each.to_json()}
                for rate, each in self.curve.items()
            ],
            "longest_turn": self.longest_turn,
            "step_budget": self.step_budget,
            "assumed_healthy": self.assumed_healthy,
            "notes": list(self.notes),
        }


def thresholds(loops: Loops) -> dict[str, float]:
    return {name: getattr(loops, name) for name in _TUNED}


def tune(
    runs: Inputs,
    config: Config | None = None,
    *,
    max_false_alarms: float | str | None = None,
    max_false_stops: float | str | None = None,
    labels: str | Path | None = None,
    assume_healthy: bool = False,
    format: str | Format | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress = iter,
) -> Tuning:
    """Find the thresholds that catch most within the budgets, each given as 0.015 or "1.5%".

    By default, 1.5% of healthy runs may be flagged, and 1.5% of successes but no healthy run may be
    stopped. If no run has a label, they are taken to be good ones.
    """
    tolerance, start = Tolerance.of(max_false_alarms, max_false_stops), config or Config()
    data = load(runs, labels, format)
    assume_healthy = assume_healthy or not any(run.label for run in data.runs)
    data = data.assuming_healthy() if assume_healthy else data
    if not any(map(is_healthy, data.runs)):
        raise InputError(
            "no run is labelled healthy, so false alarms cannot be measured; label some, "
            "or add good runs and use --assume-healthy"
        )
    data = data.measurable()
    measured = list(progress(or_raise(map_runs(_score, data.runs, start, jobs=jobs))))

    def replay(loops: Loops) -> list[Flagged]:
        return [Flagged(run, *first_flags(scored, loops)) for run, scored in measured]

    fold_of = folds(data.runs, seed=seed)
    search = Search(data.runs, [scored for _, scored in measured], start.loops, fold_of, seed=seed)
    best, held_out = search.best(tolerance), search.held_out(tolerance)
    before = replay(start.loops)
    if not (_reduces_excess(before, replay(best), tolerance) or _improves(before, held_out)):
        best = start.loops
    # Written out even if they are the defaults, which a later version may move.
    chosen = start.derive(loops=thresholds(best))

    def figures_with(config: Config) -> Figures:
        if any(tool.cooldown for tool in config.tools.values()):
            # A cooldown in place of a stop changes the later scores, so scan the runs again.
            return evaluate(data.runs, config, jobs=jobs).figures
        return figures(replay(config.loops))

    rates = sorted({*_CURVE, tolerance.false_alarms}) if any(map(is_loop, data.runs)) else []
    good_turns = (turn for run, scored in measured if not is_loop(run) for turn in scored)
    result = Tuning(
        chosen,
        start,
        tolerance,
        figures_with(start),
        figures(held_out),
        figures_with(chosen),
        {rate: figures(search.held_out(replace(tolerance, false_alarms=rate))) for rate in rates},
        max(map(len, good_turns), default=0),
        assume_healthy,
        data.notes,
        tuple(data.runs),
    )
    notes = (
        *advice.on_data(result.before, tolerance, len(set(fold_of))),
        *advice.on_result(result.figures, result.held_out, tolerance, changed=result.changed),
    )
    return replace(result, notes=data.notes + notes)


def _score(detector: Detector, run: Run) -> ScoredRun:
    return score_run(run, detector.config, detector.encoder)


def _reduces_excess(before: list[Flagged], after: list[Flagged], tolerance: Tolerance) -> bool:
    """Whether a figure that was over its budget has come down."""
    old, new = figures(before), figures(after)
    over = tolerance.exceeded_by(old)
    return any(getattr(new, name).hits < getattr(old, name).hits for name in over)


def _improves(before: list[Flagged], after: list[Flagged]) -> bool:
    """Whether more loops are caught, or as many and clearly more waste is cut."""
    old, new = (
        figures((with_span(run), nudge, stop) for run, nudge, stop in flagged)
        for flagged in (before, after)
    )
    if new.caught.hits != old.caught.hits:
        return new.caught.hits > old.caught.hits
    return new.waste_cut.exceeds((old.waste_cut.rate or 0) + SAME_WASTE)
