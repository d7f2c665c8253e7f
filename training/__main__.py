"""Fit the probes, the scorer and the default thresholds, and print the accuracy tables."""

import argparse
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
from training.samples import Sample, collect

PAIRS = sorted((Path(__file__).parents[1] / "tests" / "data" / "pairs").glob("*.jsonl"))
# The search starts here, not from the last defaults, so that the result depends on the data alone.
START = Loops(drain=0.7, nudge_at=0.5, stop_at=1.5)
# A lower drain does as well on the real runs, but flags twice as many written healthy runs.
DRAIN = (0.7, 0.78)
# The search stays one run below each limit, so this value lets it stop 1.5% of the successes.
# With a higher one, leave-one-source-out validation stops a healthy run.
TOLERANCE = Tolerance(successes_stopped=0.0168)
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
            real_samples = collect(real, load_encoder())
            written_samples = collect(written, load_encoder(), written=True)
        _train(
            real_samples,
            [sample for sample in written_samples if sample.run.id not in held_out_ids],
            [sample for sample in written_samples if sample.run.id in held_out_ids],
            options.out,
        )
    except (LoopfuseError, OSError) as error:
        parser.exit(2, f"{printable(str(error))}\n")


def _train(real: list[Sample], written: list[Sample], held_out: list[Sample], out: Path) -> None:
    """The scorer learns from ``real`` and ``written``, and the thresholds from ``real`` alone."""
    samples, count = real + written, len(real)
    real_runs = [sample.run for sample in real]
    by_task = folds([sample.run for sample in samples])
    forests, ablation, held_out_ablation = {}, {}, {}
    for name, signals in LAYERS.items():
        scored = validation.out_of_fold(samples, signals, by_task)
        search = Search(real_runs, scored[:count], START, by_task[:count], drain=DRAIN)
        loops = search.best(TOLERANCE)
        forests[signals] = validation.fit(samples, signals)
        ablation[name] = _flag(real, scored[:count], loops)
        held_out_scored = validation.score(held_out, signals, forests[signals])
        held_out_ablation[name] = _flag(held_out, held_out_scored, loops)

    # From here on, ``scored``, ``search`` and ``loops`` are those of the last row: all signals.
    scorer = forests[CHEAP_SIGNALS] | forests[ALL_SIGNALS]
    (out / SCORER_FILE.name).write_bytes(msgspec.json.encode(scorer) + b"\n")
    thresholds = loops.model_dump(include={"drain", "nudge_at", "stop_at"})
    (out / THRESHOLDS_FILE.name).write_text(json.dumps(thresholds) + "\n")
    print(thresholds, "patience", loops.patience)

    cross_validated = {
        "out of fold": search.held_out(TOLERANCE),
        "leave one source out": _leave_one_source_out(real, written),
    }
    _table("Real runs", cross_validated)
    _table("Real runs, out of fold, with thresholds for the same budget of false alarms", ablation)
    if held_out:
        _table("Written pairs that are kept out of all fitting", held_out_ablation)
        _table("The same, by file", _by_source(held_out_ablation[name]))
    _table("Written runs, out of fold", _by_source(_flag(written, scored[count:], loops)))


def _leave_one_source_out(real: list[Sample], written: list[Sample]) -> list[Flagged]:
    """Each real run, under a scorer and thresholds that were fitted without its source."""
    runs = [sample.run for sample in real]
    sources = sorted({run.source or "" for run in runs})
    by_source = [sources.index(run.source or "") for run in runs]
    scored = validation.out_of_fold(real, ALL_SIGNALS, by_source, extra=written)
    return Search(runs, scored, START, by_source, drain=DRAIN).held_out(TOLERANCE)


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
