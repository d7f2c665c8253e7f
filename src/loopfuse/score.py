"""From signals to the chance that a step is redundant: small forests, stored in ``models/``."""

import functools
import math
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from loopfuse.packaged import MODELS

Inputs = NDArray[np.float32]

#: Given the part that applies and a step's signals followed by their moving averages.
Scorer = Callable[[str, Inputs], float]

SCORER_FILE = MODELS / "scorer.json"
DEPTH = 3
_SPLITS = 2**DEPTH - 1
_SMOOTHING = 0.35
_UNKNOWN = 0.4


class Forest(msgspec.Struct):
    """Complete trees, each with its splits in breadth-first order. Above a threshold is right."""

    inputs: list[str]
    splits: list[list[int]]
    thresholds: list[list[float]]
    leaves: list[list[float]]


def part_for(*, calls: bool, semantic: bool) -> str:
    """The name of the forest for such a step."""
    return ("calls" if calls else "replies") + ("+" if semantic else "")


def with_averages(signals: Sequence[float], averages: bytes | None) -> Inputs:
    """The signals and their moving averages. One that was not measured, NaN, keeps its average."""
    now = np.array(signals, np.float32)
    before = np.frombuffer(averages, np.float32) if averages else np.nan_to_num(now, nan=_UNKNOWN)
    np.copyto(now, before, where=now != now)
    return np.concatenate((now, before + (now - before) * _SMOOTHING))


def _compile(forest: Forest) -> Callable[[Inputs], float]:
    """Answer all splits at once, then look each tree's leaf up by its pattern of answers."""
    patterns = np.arange(1 << _SPLITS)
    node = np.zeros_like(patterns)
    for _ in range(DEPTH):
        node = 2 * node + 1 + (patterns >> node & 1)
    leaf_of = node - _SPLITS
    leaves = np.array(forest.leaves, np.float32).ravel()
    starts = np.arange(len(forest.leaves)) << DEPTH
    # An eighth split that is never taken makes each tree's answers one byte.
    splits = np.pad(np.array(forest.splits), ((0, 0), (0, 1))).ravel()
    padded = np.pad(np.array(forest.thresholds), ((0, 0), (0, 1)), constant_values=np.inf)
    thresholds = padded.astype(np.float32).ravel()

    def chance(inputs: Inputs) -> float:
        answers = np.packbits(inputs.take(splits) > thresholds, bitorder="little")
        return 1 / (1 + math.exp(-np.add.reduce(leaves.take(starts + leaf_of.take(answers)))))

    return chance


def scorer_from(forests: dict[str, Forest]) -> Scorer:
    parts = {name: _compile(forest) for name, forest in forests.items()}
    return lambda part, inputs: parts[part](inputs)


@functools.cache
def shipped_scorer() -> Scorer:
    return scorer_from(msgspec.json.decode(SCORER_FILE.read_bytes(), type=dict[str, Forest]))
