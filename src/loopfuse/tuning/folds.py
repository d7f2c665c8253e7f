"""Stratified group k-fold splits of runs, for cross-validation."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from loopfuse.transcripts import Run

FOLDS = 5


def folds(runs: Sequence[Run], count: int = FOLDS, *, seed: int = 0) -> list[int]:
    """Each run's fold, from 0. Runs of one task share a fold, and labels are spread evenly."""
    tasks: dict[str, Counter[bool | None]] = defaultdict(Counter)
    for run in runs:
        tasks[run.task_id or run.id][run.label.loop if run.label else None] += 1
    names = sorted(tasks)
    random.Random(seed).shuffle(names)
    names.sort(key=lambda name: -tasks[name].total())
    held: list[Counter[bool | None]] = [Counter() for _ in range(count)]
    fold_of = {}
    for name in names:
        labels = tasks[name]
        crowding = [(sum(n * has[key] for key, n in labels.items()), has.total()) for has in held]
        fold_of[name] = crowding.index(min(crowding))
        held[fold_of[name]] += labels
    return [fold_of[run.task_id or run.id] for run in runs]
