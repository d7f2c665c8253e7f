"""Measure loopfuse's speed and memory, beside the peers that are installed."""

import argparse
import dataclasses
import os
import sys
from pathlib import Path

from benchmarks import growth, latency, layers, processes, report
from benchmarks.workload import QUICK, Sizes, Workload, sample_of
from loopfuse import InputError, LoopfuseError
from loopfuse._values import printable
from loopfuse.embedding.manifest import find_folder, read_manifest
from loopfuse.packaged import SCENARIOS
from loopfuse.transcripts import Run, read_runs

DEFAULT_PARTS = [
    *(latency.steps, latency.baseline, latency.interfaces, layers.layers),
    *(growth.worst, growth.window, growth.text, growth.history, growth.threads),
    *(processes.length, processes.memory, processes.startup, latency.redis, latency.adapters),
]
PARTS = {part.__name__: part for part in (*DEFAULT_PARTS, processes.soak, processes.scan)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="transcripts; by default the packaged runs")
    add("--quick", action="store_true", help="small sizes, to see that it works")
    add("--only", action="append", choices=PARTS, default=[], help="one part; may be repeated")
    add("--passes", type=int, choices=range(1, 10), metavar="N", help="1 to 9; by default 3")
    add("--heavy", action="store_true", help="also run soak and scan")
    add("--out", type=Path, default=Path("benchmark-results"), metavar="FOLDER")
    options = parser.parse_args(arguments)
    names = options.only or [part.__name__ for part in DEFAULT_PARTS]
    names = list(dict.fromkeys(names + ["soak", "scan"] * options.heavy))
    try:
        runs = _read(options.files or [SCENARIOS])
        options.out.mkdir(parents=True, exist_ok=True)
        sizes = QUICK if options.quick else Sizes()
        sizes = dataclasses.replace(sizes, passes=options.passes or sizes.passes)
        work = Workload(sample_of(runs, sizes.sample) if options.quick else runs, sizes)
        print(_measure(work, names, options.out))
    except (LoopfuseError, OSError) as error:
        parser.exit(2, f"{printable(str(error))}\n")
    print(f"Wrote results.json, results.md and results.png in {options.out}", file=sys.stderr)


def _read(files: list) -> list[Run]:
    runs = []
    for run in read_runs(files, labels=False):
        if isinstance(run, InputError):
            raise run
        if run.steps:
            runs.append(run)
    if not runs:
        raise InputError("these files hold no steps to measure")
    return runs


def _measure(work: Workload, names: list[str], folder: Path) -> str:
    steps = sum(len(run.steps) for run in work.runs)
    setup = report.machine() | {
        "model": read_manifest(find_folder(None)).id,
        "input": f"{len(work.runs):,} runs, {steps:,} steps; the sample has {len(work.pool):,}",
        "passes": str(work.sizes.passes) + ("" if work.sizes.cold else ", quick: not to be quoted"),
    }
    tables: dict = {}
    try:
        for name in names:
            print(f"Measuring: {name}", file=sys.stderr)
            tables |= PARTS[name](work)
    finally:  # A long run that is cut short keeps what it has.
        text = report.write(setup, tables, folder)
    return text


if __name__ == "__main__":
    # Keep the peers' libraries to one thread, and switch off their telemetry.
    os.environ.update(
        TOKENIZERS_PARALLELISM="false", HF_HUB_DISABLE_TELEMETRY="1", LANGSMITH_TRACING="false"
    )
    main()
