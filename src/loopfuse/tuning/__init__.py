"""Measure the detector on labelled runs, and fit its thresholds to them."""

from loopfuse.tuning.evaluation import Evaluation, evaluate
from loopfuse.tuning.figures import Figures, Share
from loopfuse.tuning.tuner import Tuning, tune

__all__ = ["Evaluation", "Figures", "Share", "Tuning", "evaluate", "tune"]
