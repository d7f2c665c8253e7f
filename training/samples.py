"""Labelled runs as rows of signals to learn from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loopfuse._detection.measurement import ALL_SIGNALS
from loopfuse._detection.policy import StepScore
from loopfuse._detection.scorer import Inputs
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
    scored: ScoredRun
    steps: list[int]
    """The step number of each row."""
    has_calls: NDArray[np.bool_]
    inputs: Inputs
    redundant: NDArray[np.bool_]
    weights: NDArray[np.float64]

    def columns(self, signals: Sequence[str]) -> Inputs:
        """The inputs for the first layers only. ``signals`` is a prefix of ``ALL_SIGNALS``."""
        count = len(signals)
        return self.inputs.reshape(-1, 2, len(ALL_SIGNALS))[:, :, :count].reshape(-1, 2 * count)

    def rescored(self, chances: NDArray[np.float64], *, drift: bool) -> ScoredRun:
        """The run as a scorer that gives these chances would score it, with or without drift."""
        chance_at = dict(zip(self.steps, chances.tolist(), strict=True))

        def rescore(step: ScoredStep) -> ScoredStep:
            score = step.score
            if score and step.number in chance_at:
                score = score._replace(chance=chance_at[step.number])
            if score and score.kind is Kind.DRIFT and not drift:
                score = StepScore(score.chance, kind=Kind.REWORDED)
            return step._replace(score=score)

        return [[rescore(step) for step in turn] for turn in self.scored]


def collect(runs: Sequence[Run], encoder: Encoder, *, written: bool = False) -> list[Sample]:
    """Measure each run's signals, and label and weight its steps.

    Written steps with calls get half the weight, so that real ones dominate. Written replies keep
    theirs, because there are few real chats.
    """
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
        steps, all_steps = list(rows), run.steps
        has_calls = np.array([bool(all_steps[number - 1].calls) for number in steps], bool)
        inputs = np.array(list(rows.values()), np.float32)
        redundant, weights = _targets(run, steps)
        weights = np.where(has_calls & written, weights / 2, weights)
        samples.append(Sample(run, scored, steps, has_calls, inputs, redundant, weights))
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
