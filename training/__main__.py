"""Fit to real labelled runs and the written ones, and print the accuracy tables."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from loopfuse._detection.measurement import ALL_SIGNALS, CHEAP_SIGNALS, HASH_SIGNALS
from loopfuse._detection.probes import PROBES_FILE, fit_probes
from loopfuse._detection.scorer import SCORER_FILE
from loopfuse.config import THRESHOLDS_FILE, Loops
from loopfuse.embedding.encoder import load_encoder
from loopfuse.errors import InputError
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
# A lower drain does as well on the real runs, and disturbs twice as many written healthy ones.
DRAIN = (0.7, 0.78)
# The search keeps one run in hand under each limit; this spends it, for 1.5% of the successes.
# Any more, and a healthy run is stopped when a whole source is left out.
TOLERANCE = Tolerance(successes_stopped=0.0168)
LAYERS = {"hashes": HASH_SIGNALS, "+ novelty": CHEAP_SIGNALS, "+ semantic": ALL_SIGNALS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="real labelled runs; they set the thresholds")
    real = _read(parser.parse_args().runs)
    encoders = [load_encoder(path.parent.name) for path in sorted(MODELS.glob("*/manifest.json"))]
    PROBES_FILE.write_text(json.dumps({each.id: fit_probes(each) for each in encoders}) + "\n")

    lines = (line for path in PAIRS for line in path.read_text("utf-8").splitlines())
    held_out = {run["id"] for run in map(json.loads, lines) if run["split"] == "held_out"}
    everything = collect(real, load_encoder())
    everything += collect(_read([SCENARIOS, *PAIRS]), load_encoder(), written=True)
    samples = [sample for sample in everything if sample.run.id not in held_out]
    unseen = [sample for sample in everything if sample.run.id in held_out]
    by_task = folds([sample.run for sample in samples])

    ablation, written = {}, {}
    for name, signals in LAYERS.items():
        scored_runs = validation.out_of_fold(samples, signals, by_task)
        search = Search(real, scored_runs[: len(real)], START, by_task[: len(real)], drain=DRAIN)
        loops = search.best(TOLERANCE)
        forests = validation.fit(samples, signals)
        ablation[name] = _flag(samples[: len(real)], scored_runs, loops)
        written[name] = _flag(unseen, validation.scored_runs(unseen, signals, forests), loops)
        if signals == CHEAP_SIGNALS:
            without_model = forests
    SCORER_FILE.write_bytes(msgspec.json.encode(without_model | forests) + b"\n")
    thresholds = loops.model_dump(include={"drain", "nudge_at", "stop_at"})
    THRESHOLDS_FILE.write_text(json.dumps(thresholds) + "\n")
    print(thresholds, "patience", loops.patience)

    sources = sorted({sample.run.source or "" for sample in samples[: len(real)]})
    # The written runs are in a fold of their own, so they are in every fit but that one.
    by_source = [sources.index(run.source or "") for run in real]
    rest = [len(sources)] * (len(samples) - len(real))
    strangers = validation.out_of_fold(samples, ALL_SIGNALS, by_source + rest)[: len(real)]
    _table(
        "Real runs",
        {
            "out of fold": search.held_out(TOLERANCE),
            "leave one source out": Search(real, strangers, START, by_source, drain=DRAIN).held_out(
                TOLERANCE
            ),
        },
    )
    _table("Real runs, out of fold, with thresholds for the same budget of false alarms", ablation)
    _table("Written pairs that are kept out of all fitting", written)
    _table("The same, by file", _by_source(written["+ semantic"]))
    _table("Written runs, out of fold", _by_source(_flag(samples, scored_runs, loops)[len(real) :]))


def _read(paths: Iterable[str | Path]) -> list[Run]:
    runs = []
    for run in read_runs(paths):
        if isinstance(run, InputError):
            raise SystemExit(str(run))
        runs.append(run)
    return runs


def _flag(
    samples: Sequence[Sample], scored_runs: Sequence[ScoredRun], loops: Loops
) -> list[Flagged]:
    pairs = zip(samples, scored_runs, strict=False)
    return [Flagged(sample.run, *first_flags(scored, loops)) for sample, scored in pairs]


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
