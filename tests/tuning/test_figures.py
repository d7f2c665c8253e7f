import gzip
import json
import random
import re
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse.transcripts import Label, Run, read_runs
from loopfuse.tuning.figures import figures, share_of_runs
from loopfuse.tuning.folds import folds
from tests.tuning.helpers import HEALTHY, loop


@pytest.mark.parametrize(
    ("nudge", "stop", "caught", "cut"),
    [
        (None, None, 0, 0),
        (3, None, 0, 0),
        (4, None, 1, 0),
        (3, 6, 1, 5),
        (10, 12, 1, 2),
        (14, None, 1, 0),
        (15, 17, 0, 0),
        (1, 3, 0, 7),
    ],
)
def test_a_loop_is_caught_from_the_step_before_its_onset_to_its_end(nudge, stop, caught, cut):
    run = Run("a", label=Label(True, "reworded", ((5, 8), (7, 8), (12, 14))))
    found = figures([(run, nudge, stop)])
    assert (found.caught.hits, found.subtle_caught.hits) == (caught, caught)
    assert (found.waste_cut.hits, found.waste_cut.total) == (cut, 7)


def test_each_run_counts_only_in_its_own_figures():
    found = figures(
        [
            (Run("nudged", label=HEALTHY, outcome="success"), 3, None),
            (Run("stopped", label=HEALTHY), None, 9),
            (Run("unlabelled", outcome="success"), 3, 5),
            (Run("recovered", label=loop(2, 9, "repeat"), outcome="success"), 3, 5),
            (Run("bare", label=Label(True)), 30, None),
            (Run("failed", outcome="failure"), 1, 2),
        ]
    )
    assert [(share.hits, share.total) for _, share in found.items()] == [
        (2, 2),
        (0, 0),
        (2, 2),
        (2, 3),
        (4, 8),
        (1, 2),
    ]
    assert found.subtle_caught.rate is None


def test_wilson_intervals():
    share = share_of_runs(10, 100)
    assert (share.low, share.high) == pytest.approx((0.0552, 0.1744), abs=1e-4)
    assert share_of_runs(0, 26).high == pytest.approx(0.1287, abs=1e-4)


def test_the_interval_of_waste_draws_runs_not_steps():
    flagged = [(Run(str(n), label=loop(2, 1001)), None, 1 if n % 2 else None) for n in range(10)]
    waste = figures(flagged).waste_cut
    assert waste.low <= 0.3 < waste.rate < 0.7 <= waste.high
    assert figures(reversed(flagged)).waste_cut == waste


def test_figures_agree_with_the_reference_script(shared, tmp_path):
    corpus, chance = shared / "corpus" / "runs.jsonl.gz", random.Random(0)
    steps = [None] * 15 + list(range(1, 30))
    flagged = [(run, chance.choice(steps), chance.choice(steps)) for run in read_runs([corpus])]
    with gzip.open(results := tmp_path / "mine.jsonl.gz", "wt") as file:
        for run, nudge, stop in flagged:
            print(json.dumps({"id": run.id, "nudge_step": nudge, "stop_step": stop}), file=file)
    command = [sys.executable, shared / "tools" / "score.py", corpus, results]
    header, row = subprocess.check_output(command, text=True).splitlines()
    names = [name.replace(" ", "_") for name in re.split(r"\s{2,}", header.strip())]
    cells = re.findall(r"[\d.]+% \(\d+/\d+\)|-", row)
    theirs = dict(zip(names, cells, strict=True))
    ours = {name: str(share) for name, share in figures(flagged).items()}
    both = ours.keys() & theirs.keys()
    assert {"caught", "false_alarms"} <= both
    assert {name: ours[name] for name in both} == {name: theirs[name] for name in both}


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from([None, HEALTHY, loop(1, 4)]))))
def test_a_task_stays_in_one_fold_whatever_the_order(tasks):
    runs = [Run(f"r{n}", label=label, task_id=str(task)) for n, (task, label) in enumerate(tasks)]
    fold_of = folds(runs)
    assert len({(run.task_id, fold) for run, fold in zip(runs, fold_of, strict=True)}) == len(
        {run.task_id for run in runs}
    )
    assert folds(runs[::-1])[::-1] == fold_of


def test_rare_loops_are_spread_over_the_folds():
    runs = [Run(str(n), label=loop(1, 4) if n < 5 else HEALTHY) for n in range(50)]
    fold_of = folds(runs)
    assert sorted(fold_of[:5]) == [0, 1, 2, 3, 4]
    assert set(Counter(fold_of).values()) == {10}
    assert folds(runs, seed=1) != fold_of
