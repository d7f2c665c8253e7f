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

#: Rules find these, and their steps do not look redundant.
_NOT_FOR_THE_SCORER = (Kind.DRIFT, Kind.CHANT, Kind.STALLED_POLL)


@dataclass
class Sample:
    """One run, with a row for each step that the scorer is asked about."""

    run: Run
    scored: ScoredRun
    steps: list[int]
    has_calls: NDArray[np.bool_]
    inputs: Inputs
    redundant: NDArray[np.bool_]
    weights: NDArray[np.float64]

    def columns(self, signals: Sequence[str]) -> Inputs:
        count = len(signals)  # Each layer's signals follow those of the cheaper ones.
        return self.inputs.reshape(-1, 2, len(ALL_SIGNALS))[:, :, :count].reshape(-1, 2 * count)

    def rescored(self, chances: NDArray[np.float64], *, drift: bool) -> ScoredRun:
        """The run as a scorer that gives these chances would score it."""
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
    """Written tool runs count for half, so that real ones decide; there are few real chats."""
    # The shipped scorer may have been fitted to other signals, and only the inputs matter here.
    no_scorer = defaultdict(lambda: lambda _: 0.0)
    samples = []
    for run in runs:
        scored = score_run(run, Config(), encoder, no_scorer)
        asked = [s for turn in scored for s in turn if s.score and s.score.inputs is not None]
        steps, all_steps = [step.number for step in asked], run.steps
        has_calls = np.array([bool(all_steps[number - 1].calls) for number in steps], bool)
        inputs = np.array([step.score.inputs for step in asked], np.float32)
        redundant, weights = _targets(run, steps)
        weights = np.where(has_calls & written, weights / 2, weights)
        samples.append(Sample(run, scored, steps, has_calls, inputs, redundant, weights))
    return samples


def _targets(run: Run, steps: list[int]) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which steps are redundant, and how much each counts. No long run may outweigh the rest."""
    looping, numbers = looping_steps(run), np.array(steps, int)
    redundant = np.isin(numbers, list(looping))
    if run.label is None:  # A success that nobody read is probably healthy.
        weight = 0.2 * (run.outcome == "success") * min(1, 30 / max(len(steps), 1))
    elif not run.label.loop:
        weight = min(1, 40 / max(len(steps), 1))
    elif run.label.kind in _NOT_FOR_THE_SCORER or not looping:
        weight = 0
    else:
        inside = min(1.5, 10 / len(looping)) * (2 if run.label.kind in SUBTLE_KINDS else 1)
        # Where exactly a loop begins and ends is a matter of opinion.
        return redundant, np.where(redundant, inside, 0.3 * (numbers < min(looping) - 2))
    return redundant, np.full(len(steps), weight, float)
