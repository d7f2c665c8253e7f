"""Do one job on each of a stream of runs, in this process or in several."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, InputError, LoopfuseError
from loopfuse.transcripts import Run

T = TypeVar("T")
Work = Callable[[Detector, Run], T]

#: The most that Windows allows, and more than one reading process can keep busy.
MAX_JOBS = 61
#: Runs read ahead for each worker, so that the others have work while one is on a long run.
_READ_AHEAD = 16

_detector: Detector  # Set in each worker process.


def map_runs(
    work: Work[T], runs: Iterable[Run | InputError], config: Config | None = None, *, jobs: int = 1
) -> Iterator[tuple[Run, T] | InputError]:
    """Each run with ``work(detector, run)``, and each error, in the order given.

    The detector has no clock and enforces its stops, even under watch-only settings. For several
    jobs, ``work`` and what it returns must pickle.
    """
    if not 1 <= jobs <= MAX_JOBS:
        raise ConfigError(f"jobs must be from 1 to {MAX_JOBS}, not {jobs}")
    config = (config or Config()).derive(watch_only=False, budget={"cost_alert": None})
    detector: Detector | None = None
    pool: ProcessPoolExecutor | None = None
    waiting: deque[tuple[Run, Future[T]] | InputError] = deque()
    try:
        for run in runs:
            if isinstance(run, InputError):
                waiting.append(run)
            else:
                # The model is loaded at the first run, so that a mistyped path costs no download,
                # and before the pool starts, so that it is built once and forked workers share it.
                detector = detector or Detector(config, clock=None)
                if jobs == 1:
                    yield run, work(detector, run)
                else:
                    pool = pool or ProcessPoolExecutor(
                        jobs, initializer=_init_worker, initargs=(config,)
                    )
                    waiting.append((run, pool.submit(_run_in_worker, work, run)))
            while len(waiting) > (_READ_AHEAD * jobs if pool else 0):
                yield _finish(waiting.popleft())
        while waiting:
            yield _finish(waiting.popleft())
    except BrokenProcessPool:
        raise LoopfuseError("a worker died, perhaps for lack of memory; use fewer jobs") from None
    finally:
        if pool:
            pool.shutdown(cancel_futures=True)


def or_raise(items: Iterable[T | InputError]) -> Iterator[T]:
    """Pass results on, and raise the first error among them."""
    for item in items:
        if isinstance(item, InputError):
            raise item
        yield item


def _finish(entry: tuple[Run, Future[T]] | InputError) -> tuple[Run, T] | InputError:
    return entry if isinstance(entry, InputError) else (entry[0], entry[1].result())


def _init_worker(config: Config) -> None:
    global _detector
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _detector = Detector(config, clock=None)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_in_worker(work: Work[T], run: Run) -> T:
    return work(_detector, run)
