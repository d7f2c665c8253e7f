"""Memory and start-up time, each measured in a new process."""

import gc
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.timing import Table, interleaved, observe, summaries
from benchmarks.workload import WINDOW, Pool, Sizes, Workload, new_detector, write_runs
from loopfuse import Detector, Session
from loopfuse.embedding.cache import pull
from loopfuse.embedding.manifest import TOKENIZER

_COMMAND = "from loopfuse.cli import main; main()"
_STARTS = {
    "import loopfuse": ("", "import loopfuse"),
    "loopfuse --help": ("sys.argv[1:] = ['--help']", _COMMAND),
    "first verdict": (
        "",
        "from loopfuse import *; Detector().session().observe(Step(text='Let me look.'))",
    ),
    "tokenizer alone": (
        "from loopfuse.embedding.tokenizer import Tokenizer",
        "kept = Tokenizer(sys.argv[1])",
    ),
}
_TIMED_SCRIPT = """
import contextlib, json, sys, time
{}
started = time.process_time()
with contextlib.suppress(SystemExit):
    {}
heavy = [name for name in ("tokenizers", "onnxruntime", "faiss") if name in sys.modules]
print(json.dumps([time.process_time() - started, heavy]))
"""


def startup(work: Workload) -> dict[str, Table]:
    tokenizer = pull() / TOKENIZER
    reports: dict[str, list] = {name: [] for name in _STARTS}
    for _ in range(work.sizes.passes):
        for name, code in _STARTS.items():
            said = subprocess.check_output(
                [sys.executable, "-c", _TIMED_SCRIPT.format(*code), tokenizer]
            )
            reports[name].append(json.loads(said.splitlines()[-1]))
    return {
        "startup": {
            name: {
                "ms": 1000 * statistics.median(seconds for seconds, _ in each),
                "loads": ", ".join(each[0][1]) or "nothing heavy",
            }
            for name, each in reports.items()
        }
    }


def _in_new_process(measure: Callable, work: Workload, *arguments: object):
    """A new process has loaded no peer, and has no freed memory that would hide growth."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, work.pool, *arguments).result()


def _resident() -> float:
    """The resident set size, in MB."""
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def _warmed(pool: Pool) -> Detector:
    """After one lap, the rows of the model's table that these steps use are in memory."""
    detector = new_detector()
    pool.session(detector, 0, len(pool)).close()
    return detector


def memory(work: Workload) -> dict[str, Table]:
    # Steps fill a window sooner than vectors fill an index, since most steps embed nothing.
    sessions = work.sizes.sessions
    shapes = {"full window": (sessions, WINDOW), "long-lived": (sessions // 20, 10 * WINDOW)}
    grown = {name: _in_new_process(_fill, work, *shape) for name, shape in shapes.items()}
    table = {
        name: {
            "sessions": count,
            "steps each": steps,
            "MB before": grown[name][0],
            "MB after": grown[name][count],
            "KB each": 1000 * (grown[name][count] - grown[name][0]) / count,
        }
        for name, (count, steps) in shapes.items()
    }
    return {
        "memory": table,
        "sessions": {str(count): {"MB": size} for count, size in grown["full window"].items()},
    }


def _fill(pool: Pool, count: int, steps: int) -> dict[int, float]:
    detector = _warmed(pool)
    sizes = {0: _resident()}
    for n in range(1, count + 1):
        pool.session(detector, n * (steps + 1), steps)
        if n % max(count // 4, 1) == 0 or n == count:
            sizes[n] = _resident()
    return sizes


def length(work: Workload) -> dict[str, Table]:
    return _in_new_process(_age, work, work.sizes)


def _age(pool: Pool, sizes: Sizes) -> dict[str, Table]:
    detector, grown = _warmed(pool), {}
    old = pool.session(detector, 0, goal=1)
    for age in sorted({100, sizes.length // 10, sizes.length}):
        for at in range(old.steps, age):
            old.observe(pool.step(at))
        grown[str(age)] = {"MB": _resident(), "KB of state": len(old.snapshot()) / 1000}

    def play(session: Session, at: int) -> list[float]:
        return [observe(session, pool.step(at))]

    times: dict[str, list[float]] = {"100": [], str(sizes.length): []}
    for _ in range(sizes.passes):
        # The old session gets the young one's steps too, so that both have the same window.
        young = pool.session(detector, old.steps, 100, goal=1)
        for step in pool.steps(old.steps, 100):
            old.observe(step)
        timers = dict(zip(times, (partial(play, young), partial(play, old)), strict=True))
        positions = range(old.steps, old.steps + sizes.repetitions)
        for name, each in interleaved(timers.copy, positions, 1).items():
            times[name].extend(each)
    return {"length": summaries(times), "ageing": grown}


def soak(work: Workload) -> dict[str, Table]:
    return {"soak": _in_new_process(_soak, work, work.sizes.sessions // 10)}


def _soak(pool: Pool, live: int) -> Table:
    """Ten waves of sessions that take a hundred steps each, in turn, and are then closed."""
    detector, table = _warmed(pool), {}
    for wave in range(10):
        starts = range(100 * live * wave, 100 * live * (wave + 1), 100)
        sessions = {start: pool.session(detector, start) for start in starts}
        spent = sum(
            observe(session, pool.step(start + n))
            for n in range(100)
            for start, session in sessions.items()
        )
        row = {"sessions": live * (wave + 1), "MB": _resident(), "mean": spent / (100 * live)}
        table[str(starts.stop)] = row
        for session in sessions.values():
            session.close()
    return table


def scan(work: Workload) -> dict[str, Table]:
    table = {}
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 10):
            runs = work.runs * times
            path = write_runs(runs, Path(folder, "runs.jsonl"))
            for jobs in (1, 2):
                seconds, peak = _run_command("scan", "--json", f"--jobs={jobs}", path)
                table[f"{times}×, --jobs {jobs}"] = {
                    "file MB": path.stat().st_size / 1e6,
                    "seconds": seconds,
                    "steps a second": sum(len(run.steps) for run in runs) / seconds,
                    "peak MB": peak,
                }
    return {"scan": table}


def _run_command(*arguments: object) -> tuple[float, float]:
    """A command's wall time in seconds, and the peak resident MB of its largest process."""
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-c", _COMMAND, *arguments]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, *(each.memory_info().rss for each in family))
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak / 1e6
