"""Fit one forest with LightGBM, and write it in the form that runs without LightGBM."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from loopfuse._detection.measurement import directions
from loopfuse._detection.scorer import DEPTH, PREFIXES, Forest, input_names

#: No input is above this threshold, so a split with it always goes left.
_NEVER = 1e9
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.09,
    "max_depth": DEPTH,
    "num_leaves": 2**DEPTH,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.1,
    "lambda_l2": 10,
    "monotone_constraints_method": "basic",
    "max_bin": 32,
    "use_missing": False,
    "deterministic": True,
    "num_threads": 1,
    "seed": 0,
    "verbose": -1,
}
_TREES = 150
#: The share of a harness's base rate that is taken out, and the weight that shrinks that rate.
_OFFSET, _PRIOR = 0.3, 30


def fit(
    signals: Sequence[str],
    inputs: NDArray[Any],
    redundant: NDArray[Any],
    weights: NDArray[Any],
    harnesses: NDArray[Any],
) -> Forest:
    # Monotone constraints keep the forest from overfitting to one agent's habits. A signal's
    # moving averages have the same direction as the signal.
    direction = directions()
    constraints = np.array([direction[name] for name in signals] * len(PREFIXES))
    used = constraints.nonzero()[0]
    base, offsets = _log_odds(redundant, weights, harnesses)
    booster = lightgbm.train(
        _SETTINGS | {"monotone_constraints": constraints[used].tolist()},
        lightgbm.Dataset(inputs[:, used], redundant, weight=weights, init_score=base + offsets),
        _TREES,
    )
    forest = Forest([input_names(signals)[column] for column in used], [], [], [])
    for tree in booster.dump_model()["tree_info"]:
        level, splits = [tree["tree_structure"]], []
        for _ in range(DEPTH):
            splits += level
            # A branch that ends early is padded with splits that always go left.
            level = [
                node.get(side, node) for node in level for side in ("left_child", "right_child")
            ]
        forest.splits.append([node.get("split_feature", 0) for node in splits])
        forest.thresholds.append([round(node.get("threshold", _NEVER), 5) for node in splits])
        forest.leaves.append(np.round([node["leaf_value"] for node in level], 4).tolist())
    forest.leaves[0] = [round(leaf + base, 4) for leaf in forest.leaves[0]]
    return forest


def _log_odds(
    redundant: NDArray[Any], weights: NDArray[Any], harnesses: NDArray[Any]
) -> tuple[float, NDArray[np.float64]]:
    """The log odds of a redundant step, and for each row part of its harness's departure from them.

    That part is an offset in the fit only, so the trees gain little by recognising a harness.
    """
    index = np.unique(harnesses, return_inverse=True)[1]
    loops, others = (np.bincount(index, weights * rows) for rows in (redundant, ~redundant))
    odds = (loops.sum() + 1) / (others.sum() + 1)
    own = (loops + _PRIOR * odds) / (others + _PRIOR)
    return float(np.log(odds)), _OFFSET * np.log(own / odds)[index]
