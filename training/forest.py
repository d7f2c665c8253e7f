"""Fit one forest with LightGBM, and write it in the form that runs without LightGBM."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from loopfuse._detection.measurement import directions
from loopfuse._detection.scorer import DEPTH, Forest, input_names

#: No input is above this threshold, so a split with it always goes left.
_NEVER = 1e9
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.09,
    "max_depth": DEPTH,
    "num_leaves": 2**DEPTH,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.2,
    "lambda_l2": 10,
    "monotone_constraints_method": "advanced",
    "max_bin": 32,
    "use_missing": False,
    "deterministic": True,
    "num_threads": 1,
    "seed": 0,
    "verbose": -1,
}
_TREES = 240
_REPLY_TREES = 120


def fit(
    signals: Sequence[str],
    inputs: NDArray[Any],
    redundant: NDArray[Any],
    weights: NDArray[Any],
    *,
    replies: bool,
) -> Forest:
    # Monotone constraints keep the forest from overfitting to one agent's habits. The second half
    # of the inputs are the signals' moving averages, which have the same directions.
    constraints = [directions()[name] for name in signals]
    booster = lightgbm.train(
        _SETTINGS | {"monotone_constraints": constraints * 2},
        lightgbm.Dataset(inputs, redundant, weight=weights),
        _REPLY_TREES if replies else _TREES,
    )
    forest = Forest(input_names(signals), [], [], [])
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
    return forest
