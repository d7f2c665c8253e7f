"""Fit scorers, and cross-validate them with runs grouped by task."""

from collections.abc import Sequence

import numpy as np

from loopfuse._detection.measurement import ALL_SIGNALS
from loopfuse._detection.scorer import Forest, compile_forest, forest_for
from loopfuse.tuning.scored import ScoredRun
from training import forest
from training.samples import Sample

_SHARED = 0.3


def _forest_name(has_calls: bool, signals: Sequence[str]) -> str:
    return forest_for(calls=has_calls, semantic=signals == ALL_SIGNALS)


def _task(sample: Sample) -> str:
    return sample.run.task_id or sample.run.id


def fit(samples: Sequence[Sample], signals: Sequence[str]) -> dict[str, Forest]:
    """One forest for steps with calls, and one for plain replies."""
    inputs = np.concatenate([sample.columns(signals) for sample in samples])
    has_calls, redundant, weights = (
        np.concatenate([getattr(sample, name) for sample in samples])
        for name in ("has_calls", "redundant", "weights")
    )
    harnesses = np.array([sample.harness for sample in samples for _ in sample.steps])
    forests = {}
    for calls in (True, False):
        # Few real conversations repeat word for word, so the replies' forest learns from calls too.
        own = weights * np.where(has_calls == calls, 1, _SHARED * (not calls))
        rows = own > 0
        forests[_forest_name(calls, signals)] = forest.fit(
            signals, inputs[rows], redundant[rows], own[rows], harnesses[rows]
        )
    return forests


def score(
    samples: Sequence[Sample], signals: Sequence[str], forests: dict[str, Forest]
) -> list[ScoredRun]:
    """Each run's scores under these forests."""
    scorer = {name: compile_forest(each, signals) for name, each in forests.items()}
    scored = []
    for sample in samples:
        rows = zip(sample.has_calls, sample.columns(signals), strict=True)
        chances = np.array([scorer[_forest_name(calls, signals)](row) for calls, row in rows])
        scored.append(sample.rescored(chances))
    return scored


def out_of_fold(
    samples: Sequence[Sample],
    signals: Sequence[str],
    folds: Sequence[int],
    extra: Sequence[Sample] = (),
) -> list[ScoredRun]:
    """Each run's scores under forests that were fitted to the other folds and ``extra``."""
    found: dict[int, ScoredRun] = {}
    for fold in set(folds):
        held = [at for at, own in enumerate(folds) if own == fold]
        # Folds by source can share tasks, so every run of the fold's tasks is left out.
        tasks = {_task(samples[at]) for at in held}
        others = [sample for sample in (*samples, *extra) if _task(sample) not in tasks]
        scored = score([samples[at] for at in held], signals, fit(others, signals))
        found.update(zip(held, scored, strict=True))
    return [found[at] for at in range(len(samples))]
