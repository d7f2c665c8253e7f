"""Labelled runs as rows of signals to learn from."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loopfuse._detection.scorer import PREFIXES, Inputs
from loopfuse.config import Config
from loopfuse.embedding.encoder import Encoder
from loopfuse.transcripts import Run
from loopfuse.tuning.figures import SUBTLE_KINDS, looping_steps
from loopfuse.tuning.scored import ScoredRun, ScoredStep, score_run
from loopfuse.verdict import Kind

#: Rules find these kinds of loop. Their steps do not look redundant, so they get no weight.
_NOT_FOR_THE_SCORER = (Kind.DRIFT, Kind.CHANT, Kind.STALLED_POLL)


@dataclass
class Sample:
    """One run, with a row for each step that reaches the scorer."""

    run: Run
    harness: str
    scored: ScoredRun
    steps: list[int]
    """The step number of each row."""
    has_calls: NDArray[np.bool_]
    inputs: Inputs
    redundant: NDArray[np.bool_]
    weights: NDArray[np.float64]

    def columns(self, signals: Sequence[str]) -> Inputs:
        """The inputs for the first layers only. ``signals`` is a prefix of ``ALL_SIGNALS``."""
        count, kinds = len(signals), len(PREFIXES)
        if not self.steps:
            return np.zeros((0, kinds * count), np.float32)
        by_kind = self.inputs.reshape(len(self.steps), kinds, -1)
        return by_kind[:, :, :count].reshape(-1, kinds * count)

    def rescored(self, chances: NDArray[np.float64]) -> ScoredRun:
        """The run as a scorer that gives these chances would score it."""
        chance_at = dict(zip(self.steps, chances.tolist(), strict=True))

        def rescore(step: ScoredStep) -> ScoredStep:
            if step.number not in chance_at:
                return step
            # ``collect`` scores each step as 0, so what it has is the least chance that it can get.
            chance = max(chance_at[step.number], step.score.chance)
            return step._replace(score=step.score._replace(chance=chance))

        return [[rescore(step) for step in turn] for turn in self.scored]


def harness_of(run: Run) -> str:
    """Sources whose names start with the same letters, up to a digit or a sign, share a harness."""
    return re.split(r"[\W\d_]", run.source or "")[0]


def collect(runs: Sequence[Run], encoder: Encoder | None, *, written: bool = False) -> list[Sample]:
    """Measure each run's signals, and label and weight its steps."""
    # The shipped scorer may have been fitted to other signals, and only the inputs matter here.
    no_scorer = defaultdict(lambda: lambda _: 0.0)
    samples = []
    for run in runs:
        scored = score_run(run, Config(), encoder, no_scorer)
        rows = {
            step.number: step.score.inputs
            for turn in scored
            for step in turn
            if step.score and step.score.inputs is not None
        }
        steps = list(rows)
        has_calls = np.array([forest.startswith("calls") for forest, _ in rows.values()], bool)
        inputs = np.array([inputs for _, inputs in rows.values()], np.float32)
        redundant, weights = _targets(run, steps)
        if written:  # There are few real conversations, so written ones count for more.
            weights = weights * np.where(has_calls, 1, 1.5)
        # Replies that look alike are healthy more often than calls that do.
        weights = weights * np.where(has_calls | redundant, 1, 1.5)
        harness = "written" if written else harness_of(run)
        samples.append(Sample(run, harness, scored, steps, has_calls, inputs, redundant, weights))
    return samples


def _targets(run: Run, steps: list[int]) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which steps are redundant, and their weights, which are scaled down in long runs."""
    looping, numbers = looping_steps(run), np.array(steps, int)
    redundant = np.isin(numbers, list(looping))
    if run.label is None:  # An unlabelled success is probably healthy.
        weight = 0.2 * (run.outcome == "success") * min(1, 30 / max(len(steps), 1))
    elif not run.label.loop:
        weight = min(1, 40 / max(len(steps), 1))
    elif run.label.kind in _NOT_FOR_THE_SCORER or not looping:
        weight = 0
    else:
        inside = min(1.5, 10 / len(looping)) * (2 if run.label.kind in SUBTLE_KINDS else 1)
        # A loop's edges are uncertain: ignore the two steps before it, and later steps outside it.
        return redundant, np.where(redundant, inside, 0.3 * (numbers < min(looping) - 2))
    return redundant, np.full(len(steps), weight, float)
