"""From signals to the chance that a step is redundant, by gradient-boosted trees.

A forest reads each signal and two exponential moving averages of it, and finds them by name.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from loopfuse.packaged import MODELS

#: The type of a signal says which way it may move the chance: training's monotone constraint.
Raises = Annotated[float, 1]
Lowers = Annotated[float, -1]
#: The scorer does not read such a signal, since it says more about the agent than about a loop.
Unscored = Annotated[float, 0]

#: A step's signals, followed by their moving averages.
Inputs = NDArray[np.float32]
#: The compiled forests, by name.
Scorer = Mapping[str, Callable[[Inputs], float]]

SCORER_FILE = MODELS / "scorer.json"
DEPTH = 3
_SPLITS = 2**DEPTH - 1
PREFIXES = ("", "average ", "slow average ")
#: The weight of the newest step in the two averages.
_SMOOTHING = np.array([[0.35], [0.12]], np.float32)
#: The average of a signal that has not been measured yet.
_UNKNOWN = 0.4


class Forest(msgspec.Struct):
    """Complete trees, each with its splits in breadth-first order. Above a threshold goes right."""

    inputs: list[str]
    splits: list[list[int]]
    thresholds: list[list[float]]
    leaves: list[list[float]]


def forest_for(*, calls: bool, semantic: bool) -> str:
    """The name of the forest for such a step."""
    return ("calls" if calls else "replies") + ("+" if semantic else "")


def input_names(signals: Sequence[str]) -> list[str]:
    return [prefix + name for prefix in PREFIXES for name in signals]


def with_averages(signals: Sequence[float], averages: dict[str, bytes], forest: str) -> Inputs:
    """The signals and their averages, which are updated. A NaN is replaced by the quick average."""
    now = np.array(signals, np.float32)
    if quick := averages.get(forest):
        slow = averages.get(f"{forest} slow", quick)
        before = np.frombuffer(quick[: now.nbytes] + slow[: now.nbytes], np.float32).reshape(2, -1)
    else:
        before = np.tile(np.nan_to_num(now, nan=_UNKNOWN), (2, 1))
    np.copyto(now, before[0], where=now != now)
    after = before + (now - before) * _SMOOTHING
    averages[forest], averages[f"{forest} slow"] = after[0].tobytes(), after[1].tobytes()
    return np.concatenate((now, after.ravel()))


def realigned(averages: dict[str, bytes], old_names: str, names: str) -> dict[str, bytes]:
    """Averages that a release with other signals stored, in the order of today's signals."""
    result = {}
    for forest, data in averages.items():
        old = dict(zip(old_names.split(), np.frombuffer(data, np.float32), strict=False))
        values = [old.get(name, _UNKNOWN) for name in names.split()]
        result[forest] = np.array(values, np.float32).tobytes()
    return result


def compile_forest(forest: Forest, signals: Sequence[str]) -> Callable[[Inputs], float]:
    """A function that evaluates all splits at once, then looks up each tree's leaf by them."""
    columns = np.array([input_names(signals).index(name) for name in forest.inputs])
    patterns = np.arange(1 << _SPLITS)
    node = np.zeros_like(patterns)
    for _ in range(DEPTH):
        node = 2 * node + 1 + (patterns >> node & 1)
    leaf_of = node - _SPLITS
    leaves = np.array(forest.leaves, np.float32).ravel()
    starts = np.arange(len(forest.leaves)) << DEPTH
    # An eighth split that is never taken makes each tree's answers one byte.
    splits = np.pad(columns[np.array(forest.splits)], ((0, 0), (0, 1))).ravel()
    padded = np.pad(np.array(forest.thresholds), ((0, 0), (0, 1)), constant_values=np.inf)
    thresholds = padded.astype(np.float32).ravel()

    def chance(inputs: Inputs) -> float:
        answers = np.packbits(inputs.take(splits) > thresholds, bitorder="little")
        return 1 / (1 + math.exp(-np.add.reduce(leaves.take(starts + leaf_of.take(answers)))))

    return chance
