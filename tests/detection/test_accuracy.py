"""Floors under the shipped defaults. The figures that count are those of ``python -m training``."""

import json
from pathlib import Path

import numpy as np
import pytest

from loopfuse._detection.measurement import ALL_SIGNALS, CHEAP_SIGNALS, directions
from loopfuse._detection.scorer import SCORER_FILE, compile_forest, input_names
from loopfuse.packaged import SCENARIOS
from loopfuse.scan import replay
from loopfuse.transcripts import read_runs
from loopfuse.tuning.figures import figures

PAIRS = sorted((Path(__file__).parents[1] / "data" / "pairs").glob("*.jsonl"))


def figures_of(detector, runs):
    scanned = (replay(detector, run) for run in runs)
    return figures((each.run, each.nudge_step, each.stop_step) for each in scanned)


def test_scenarios(detector):
    found = figures_of(detector, read_runs([SCENARIOS]))
    assert (found.caught.total, found.false_alarms.total) == (26, 26)
    assert found.caught.hits >= 24
    assert found.false_alarms.hits <= 2
    assert found.healthy_stopped.hits == 0


@pytest.mark.parametrize("language", ["en", "ko", "ja", "zh"])
def test_pairs_that_no_fit_has_seen(detector, language):
    lines = [json.loads(line) for path in PAIRS for line in path.read_bytes().splitlines()]
    ids = {run["id"] for run in lines if (run["split"], run["lang"]) == ("held_out", language)}
    found = figures_of(detector, (run for run in read_runs(PAIRS) if run.id in ids))
    assert found.caught.total >= 10
    assert found.caught.rate >= 0.6
    assert found.false_alarms.rate <= 0.2


def test_the_scorer_was_fitted_to_todays_signals():
    for part, forest in json.loads(SCORER_FILE.read_bytes()).items():
        signals = ALL_SIGNALS if part.endswith("+") else CHEAP_SIGNALS
        scored = [name for name in signals if directions()[name]]
        assert sorted(forest["inputs"]) == sorted(input_names(scored))


def test_a_fitted_forest_learns_and_keeps_each_signals_direction():
    from training import forest

    inputs = np.random.default_rng(0).random((2000, 6), np.float32)
    redundant = (inputs[:, 0] > 0.5) & (inputs[:, 1] < 0.5)
    fitted = forest.fit(
        ("same_step", "new_words"), inputs, redundant, np.ones(2000), np.zeros(2000)
    )
    scorer = compile_forest(fitted, ("same_step", "new_words"))
    chances = np.array([scorer(row) for row in inputs])
    assert ((chances > 0.5) == redundant).mean() > 0.97
    more_news = inputs + np.float32([0, 0.2, 0, 0, 0, 0])
    assert all(scorer(row) <= was for row, was in zip(more_news, chances, strict=True))
