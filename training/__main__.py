"""Fit the probes, the scorer and the default thresholds, and print the accuracy tables."""

import argparse
import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from unittest import mock

import msgspec

from loopfuse._detection import probes
from loopfuse._detection.measurement import ALL_SIGNALS, CHEAP_SIGNALS, HASH_SIGNALS
from loopfuse._detection.scorer import SCORER_FILE
from loopfuse._values import printable
from loopfuse.config import THRESHOLDS_FILE, Loops
from loopfuse.embedding.encoder import load_encoder
from loopfuse.embedding.manifest import shipped_models
from loopfuse.errors import InputError, LoopfuseError
from loopfuse.packaged import MODELS, SCENARIOS
from loopfuse.transcripts import Run, read_runs
from loopfuse.tuning.figures import Flagged, figures
from loopfuse.tuning.folds import folds
from loopfuse.tuning.scored import ScoredRun, first_flags
from loopfuse.tuning.search import Search
from loopfuse.tuning.tolerance import Tolerance
from training import validation
from training.samples import Sample, collect, harness_of

PAIRS = sorted((Path(__file__).parents[1] / "tests" / "data" / "pairs").glob("*.jsonl"))
# The search starts here, not from the last defaults, so that the result depends on the data alone.
START = Loops(drain=0.6, nudge_at=0.8, stop_at=2.4)
# Under a lower drain, steps that the scorer takes for progress would add to the evidence.
DRAIN = (0.57, 0.63)
# The search stays one run below each limit, so it lets 0.25% of the healthy runs be stopped.
# A success that looped and then recovered may be stopped; a healthy run hardly ever.
TOLERANCE = Tolerance(healthy_stopped=0.0036, false_alarms=0.025, successes_stopped=0.025)
#: The rows of the ablation. The last is the detector with all its layers.
LAYERS = {"hashes": HASH_SIGNALS, "+ novelty": CHEAP_SIGNALS, "+ semantic": ALL_SIGNALS}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m training", description=__doc__)
    add = parser.add_argument
    add("runs", nargs="+", help="real labelled runs; they set the thresholds")
    add("--pairs", type=Path, metavar="FILE", help="written runs in place of tests/data/pairs")
    add("--out", type=Path, default=MODELS, metavar="FOLDER", help="by default models/")
    options = parser.parse_args(arguments)
    pairs = [options.pairs] if options.pairs else PAIRS
    try:
        real, written = _read(options.runs), _read([SCENARIOS, *pairs])
        held_out_ids = _held_out_ids(pairs)
        options.out.mkdir(parents=True, exist_ok=True)
        probes_file = options.out / probes.PROBES_FILE.name
        fitted = {each.id: probes.fit_probes(each) for each in map(load_encoder, shipped_models())}
        probes_file.write_text(json.dumps(fitted) + "\n")
        # Some signals come from the probes, so the scorer must be fitted with the new ones.
        with mock.patch.object(probes, "PROBES_FILE", probes_file):
            _train(real, written, held_out_ids, options.out)
    except (LoopfuseError, OSError) as error:
        parser.exit(2, f"{printable(str(error))}\n")


def _train(real: list[Run], written: list[Run], held_out_ids: set[str], out: Path) -> None:
    """The scorer learns from ``real`` and ``written``, and the thresholds from ``real`` alone."""
    harnesses = sorted({harness_of(run) for run in real})
    # With one harness there is none to leave out, so tasks are left out instead.
    by_harness = (
        [harnesses.index(harness_of(run)) for run in real] if harnesses[1:] else folds(real)
    )

    @functools.cache
    def measured(semantic: bool) -> tuple[list[Sample], list[Sample], list[Sample]]:
        encoder = load_encoder() if semantic else None
        samples = collect(written, encoder, written=True)
        held_out = [sample for sample in samples if sample.run.id in held_out_ids]
        return (
            collect(real, encoder),
            [s for s in samples if s.run.id not in held_out_ids],
            held_out,
        )

    forests, left_out, unseen = {}, {}, {}
    for name, signals in LAYERS.items():
        samples, extra, held_out = measured(signals == ALL_SIGNALS)
        scored = validation.out_of_fold(samples, signals, by_harness, extra=extra)
        search = Search(real, scored, START, by_harness, drain=DRAIN)
        loops, left_out[name] = search.best(TOLERANCE), search.held_out(TOLERANCE)
        forests[signals] = validation.fit(samples + extra, signals)
        unseen[name] = _flag(held_out, validation.score(held_out, signals, forests[signals]), loops)

    # From here on, the variables of the loop are those of its last row, with all signals.
    scorer = forests[CHEAP_SIGNALS] | forests[ALL_SIGNALS]
    (out / SCORER_FILE.name).write_bytes(msgspec.json.encode(scorer) + b"\n")
    thresholds = loops.model_dump(include={"drain", "nudge_at", "stop_at"})
    (out / THRESHOLDS_FILE.name).write_text(json.dumps(thresholds) + "\n")
    print(thresholds, "patience", loops.patience)

    _table("Real runs, with each harness left out of the scorer and the thresholds", left_out)
    _table("The same, by source", _by_source(left_out[name]))
    if held_out:
        _table("Written runs that are kept out of all fitting", unseen)
        _table("The same, by file", _by_source(unseen[name]))
    by_task = folds([sample.run for sample in extra])
    scored = validation.out_of_fold(extra, ALL_SIGNALS, by_task, extra=samples)
    _table("Written runs, out of fold", _by_source(_flag(extra, scored, loops)))


def _read(paths: Iterable[str | Path]) -> list[Run]:
    runs = []
    for run in read_runs(paths):
        if isinstance(run, InputError):
            raise run
        runs.append(run)
    return runs


def _held_out_ids(pairs: Iterable[Path]) -> set[str]:
    """The written runs that are marked to be kept out of all fitting."""
    lines = (line for path in pairs for line in path.read_bytes().splitlines() if line.strip())
    try:
        return {run["id"] for run in map(json.loads, lines) if run["split"] == "held_out"}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError("each line of the pairs must be a run with an id and a split") from error


def _flag(samples: Sequence[Sample], scored: Sequence[ScoredRun], loops: Loops) -> list[Flagged]:
    pairs = zip(samples, scored, strict=True)
    return [Flagged(sample.run, *first_flags(steps, loops)) for sample, steps in pairs]


def _by_source(flagged: Sequence[Flagged]) -> dict[str, list[Flagged]]:
    sources = sorted({each.run.source or "" for each in flagged})
    return {name: [each for each in flagged if each.run.source == name] for name in sources}


def _table(title: str, rows: dict[str, list[Flagged]]) -> None:
    shares = {name: dict(figures(flagged).items()) for name, flagged in rows.items()}
    columns = [name.replace("_", " ") for name in next(iter(shares.values()))]
    print(f"\n{title}\n\n| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, row in shares.items():
        print(f"| {name} | {' | '.join(map(str, row.values()))} |")


if __name__ == "__main__":
    main()
