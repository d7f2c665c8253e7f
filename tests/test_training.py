"""The training command, on a few written runs. Nothing here writes to ``models/``."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from loopfuse._detection import probes
from loopfuse._detection.measurement import ALL_SIGNALS, CHEAP_SIGNALS, HASH_SIGNALS, directions
from loopfuse._detection.scorer import PREFIXES, Forest, compile_forest, input_names
from loopfuse.config import Loops
from loopfuse.embedding.encoder import load_encoder
from loopfuse.embedding.manifest import shipped_models
from loopfuse.packaged import MODELS, SCENARIOS
from loopfuse.transcripts import read_runs
from loopfuse.tuning.folds import folds
from training import validation
from training.__main__ import LAYERS, main
from training.samples import collect

ROOT = Path(__file__).parents[1]
#: The edit that gives the counters one more signal, as pairs of old and new text.
NEW_SIGNAL = [
    ("import Raises", "import Lowers, Raises"),
    ("\n\n\ndef measure(", "\n    health: Lowers\n\n\ndef measure("),
    ("return Counters(", "return (lambda *old: Counters(*old, -sum(old)))("),
]


def pairs(name, split, count):
    lines = (ROOT / "tests" / "data" / "pairs" / f"{name}.jsonl").read_bytes().splitlines(True)
    return b"".join([line for line in lines if json.loads(line)["split"] == split][:count])


@pytest.fixture
def arguments(tmp_path):
    """Written runs of two sources stand in for the real ones."""
    runs, written = tmp_path / "runs.jsonl", tmp_path / "pairs.jsonl"
    runs.write_bytes(pairs("tools", "tune", 8) + pairs("search", "tune", 8))
    written.write_bytes(pairs("chats", "tune", 6) + pairs("mixed", "held_out", 4))
    return [str(runs), "--pairs", str(written)]


@pytest.fixture(scope="module")
def samples():
    return collect(list(read_runs([SCENARIOS])), load_encoder())


@pytest.fixture
def fits(monkeypatch):
    """The runs that each fit learns from."""
    seen, fit = [], validation.fit

    def spy(samples, signals):
        seen.append({sample.run.id for sample in samples})
        return fit(samples, signals)

    monkeypatch.setattr(validation, "fit", spy)
    return seen


def read_scorer(folder):
    return msgspec.json.decode((folder / "scorer.json").read_bytes(), type=dict[str, Forest])


def chances(scored):
    return [step.score.chance for turn in scored for step in turn if step.score]


def test_the_command_writes_three_files_and_prints_the_tables(arguments, tmp_path, fits, capsys):
    shipped = {path: path.stat().st_mtime_ns for path in MODELS.rglob("*")}
    out = tmp_path / "out"
    main([*arguments, "--out", str(out)])

    assert {path: path.stat().st_mtime_ns for path in MODELS.rglob("*")} == shipped
    cheap, every = (
        input_names([name for name in signals if directions()[name]])
        for signals in (CHEAP_SIGNALS, ALL_SIGNALS)
    )
    assert {name: forest.inputs for name, forest in read_scorer(out).items()} == {
        "calls": cheap,
        "replies": cheap,
        "calls+": every,
        "replies+": every,
    }
    loops = Loops(**json.loads((out / "thresholds.json").read_bytes()))
    assert loops.nudge_at <= loops.stop_at
    fitted = json.loads((out / "probes.json").read_bytes())
    assert {id: np.shape(rows) for id, rows in fitted.items()} == {
        encoder.id: (len(probes.Tone._fields), encoder.dimension + 1)
        for encoder in map(load_encoder, shipped_models())
    }

    learned_from = set().union(*fits)
    assert {run.id for run in read_runs([arguments[0], SCENARIOS])} < learned_from
    assert not [id for id in learned_from if id.startswith("mixed-")]
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    caught = {row[0].strip("| "): row[1] for row in rows if len(row) > 1}
    left_out = [row[1] for row in rows if row[0].strip("| ") in LAYERS][: len(LAYERS)]
    assert [share.endswith("/8)") for share in left_out] == [True] * 3
    assert caught["pairs-mixed"].endswith("/2)")


@pytest.mark.parametrize("content", [None, "not JSON", '{"messages": []}'])
def test_unreadable_pairs_are_refused_before_anything_is_written(tmp_path, capsys, content):
    path = tmp_path / "pairs.jsonl"
    if content:
        path.write_text(content)
    with pytest.raises(SystemExit, match="2"):
        main([str(SCENARIOS), "--pairs", str(path), "--out", str(tmp_path / "out")])
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("split", ["by task", "across tasks"])
def test_out_of_fold_scores_owe_nothing_to_the_labels_of_the_runs_task(samples, split):
    """Folds by source cut across tasks. Runs that are only learned from may share one, too."""
    samples = [
        replace(sample, run=replace(sample.run, task_id=f"task-{n // 4}"))
        for n, sample in enumerate(samples)
    ]

    def scores(samples):
        scored, extra = samples[1:], samples[:1]
        by_task = folds([sample.run for sample in scored], 3)
        chosen = by_task if split == "by task" else [n % 8 for n in range(len(scored))]
        return list(map(chances, validation.out_of_fold(scored, HASH_SIGNALS, chosen, extra)))

    # The first four runs are one task.
    mislabelled = [replace(sample, redundant=~sample.redundant) for sample in samples[:4]]
    before, after = scores(samples), scores(mislabelled + samples[4:])
    assert before[:3] == after[:3]
    assert before[3:] != after[3:]


def test_a_new_signal_needs_only_its_layers_file_and_a_refit(arguments, tmp_path):
    checkout = tmp_path / "checkout"
    for name in ("src", "models", "training"):
        shutil.copytree(ROOT / name, checkout / name)
    layer = checkout / "src" / "loopfuse" / "_detection" / "counters.py"
    for old, new in NEW_SIGNAL:
        assert layer.read_text("utf-8").count(old) == 1
        layer.write_text(layer.read_text("utf-8").replace(old, new), "utf-8")

    def python(*command):
        environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
        return subprocess.check_output([sys.executable, *command], cwd=checkout, env=environment)

    python("-m", "training", *arguments, "--out", checkout / "models")
    script = """if True:
        from loopfuse import Detector, Step, ToolCall
        session = Detector().session()
        for query in ("watch price", "cost of the watch"):
            call = ToolCall(name="search", arguments={"q": query}, result="No results")
            verdict = session.observe(Step(calls=[call]))
        assert not verdict.degraded
        print(verdict.signals["health"], verdict.signals["chance"])
    """
    health, chance = map(float, python("-c", script).split())
    assert health < 0
    assert 0 < chance < 1

    # The forest uses the signal, and only in the direction that its type declares.
    forest = read_scorer(checkout / "models")["calls"]
    evaluate = compile_forest(forest, forest.inputs[: len(forest.inputs) // len(PREFIXES)])
    low = np.random.default_rng(0).random((200, len(forest.inputs)), np.float32)
    columns = [forest.inputs.index(name) for name in input_names(["health"])]
    high = low.copy()
    low[:, columns], high[:, columns] = -10, 0
    changes = np.array(list(map(evaluate, high))) - list(map(evaluate, low))
    assert changes.max() <= 1e-6
    assert changes.min() < -0.01
