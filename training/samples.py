"""Labelled runs as rows of signals to learn from, and as tapes to judge the result on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from loopfuse.embedding.encoder import Encoder
from loopfuse.judge import Judge
from loopfuse.loop_settings import Loops
from loopfuse.measure import ALL_SIGNALS
from loopfuse.score import Inputs, part_for
from loopfuse.transcripts import Run
from loopfuse.tuning.figures import SUBTLE_KINDS, looping_steps
from loopfuse.tuning.tape import Frame, Tape, record
from loopfuse.verdict import Kind

#: Rules find these, and their steps do not look redundant.
_NOT_FOR_THE_SCORER = (Kind.DRIFT, Kind.CHANT, Kind.STALLED_POLL)


@dataclass
class Sample:
    """One run, with a row for each step that the scorer is asked about."""

    run: Run
    tape: Tape
    steps: list[int]
    has_calls: NDArray[np.bool_]
    inputs: Inputs
    redundant: NDArray[np.bool_]
    weights: NDArray[np.float64]

    def columns(self, signals: Sequence[str]) -> Inputs:
        count = len(signals)  # Each layer's signals follow those of the cheaper ones.
        return self.inputs.reshape(-1, 2, len(ALL_SIGNALS))[:, :, :count].reshape(-1, 2 * count)

    def scored(self, chances: NDArray[np.float64], *, drift: bool) -> Tape:
        """The tape as it would be with a scorer that gives these chances."""
        chance_at = dict(zip(self.steps, chances.tolist(), strict=True))

        def rescored(frame: Frame) -> Frame:
            reading = frame.reading
            if reading and frame.step in chance_at:
                reading = reading._replace(chance=chance_at[frame.step])
            if reading and reading.kind is Kind.DRIFT and not drift:
                reading = type(reading)(reading.chance, kind=Kind.REWORDED)
            return frame._replace(reading=reading)

        return Tape(tuple(tuple(map(rescored, turn)) for turn in self.tape.turns))


def collect(runs: Sequence[Run], encoder: Encoder, *, written: bool = False) -> list[Sample]:
    """Written tool runs count for half, so that real ones decide; there are few real chats."""
    asked: list[tuple[str, Inputs]] = []

    def note(part: str, inputs: Inputs) -> float:
        asked.append((part, inputs))
        return -1.0  # No real chance, so it shows in the tape which steps these were.

    judge = Judge(Loops(), {}, encoder, note)
    samples = []
    for run in runs:
        asked.clear()
        tape = record(judge, run)
        frames = (frame for turn in tape.turns for frame in turn)
        steps = [frame.step for frame in frames if frame.reading and frame.reading.chance == -1]
        has_calls = np.array(
            [part == part_for(calls=True, semantic=True) for part, _ in asked], bool
        )
        inputs = np.array([row for _, row in asked], np.float32)
        redundant, weights = _targets(run, steps)
        weights = np.where(has_calls & written, weights / 2, weights)
        samples.append(Sample(run, tape, steps, has_calls, inputs, redundant, weights))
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
