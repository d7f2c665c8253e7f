"""Timing helpers. Times are in microseconds, and CPU time of the calling thread unless stated."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from unittest import mock

import numpy as np

from loopfuse import Action, Detector, Session, Step
from loopfuse.embedding.encoder import Encoder
from loopfuse.transcripts import Prompt, Run

T = TypeVar("T")

#: Values by row name, then by column name.
Table = dict[str, dict[str, Any]]
#: Replays one item, such as a run, and returns the time of each operation in it.
Timer = Callable[[T], Sequence[Any]]


def timed(work: Callable[..., object], *arguments: object, clock=time.thread_time) -> float:
    started = clock()
    result = work(*arguments)
    spent = clock() - started
    if getattr(result, "action", None) is Action.STOP or getattr(result, "degraded", False):
        raise RuntimeError(f"a stopped or degraded session does less work: {result!r}")
    return spent * 1e6


def observe(session: Session, step: Step, clock=time.thread_time) -> float:
    return timed(session.observe, step, clock=clock)


def play(detector: Detector, run: Run, measure: Callable[[Session, Step], T] = observe) -> list[T]:
    """Replay a run in a session of its own. ``measure`` reports each step to it."""
    session, found = detector.session(), []
    for event in run.events:
        if isinstance(event, Prompt):
            session.hear(event.text, event.time, event.speaker)
        else:
            found.append(measure(session, event))
    session.close()
    return found


def timer(detector: Detector, measure: Callable[[Session, Step], Any] = observe) -> Timer[Run]:
    return partial(play, detector, measure=measure)


def interleaved(
    make_timers: Callable[[], Mapping[str, Timer[T]]], items: Sequence[T], passes: int
) -> dict[str, np.ndarray]:
    """Each operation's median time over the passes, by timer.

    Timers take turns on every item, in rotating order, so that a busy machine slows all alike.
    """
    times: dict[str, list[list[Any]]] = {}
    for number in range(passes):
        timers = make_timers()
        _clear_caches()
        gc.freeze()  # Otherwise a collection within a step would walk the whole input.
        names = list(timers)
        for name in names:
            times.setdefault(name, []).append([])
        for turn, item in enumerate(items, number):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                times[name][-1].extend(timers[name](item))
        gc.unfreeze()
        del timers  # Free their models before the next pass loads its own.
    return {name: np.median(each, axis=0) for name, each in times.items()}


def _clear_caches() -> None:
    """Empty the bounded caches, which hold input. Unbounded ones hold only data files."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "loopfuse":
            for value in vars(module).values():
                if hasattr(value, "cache_parameters") and value.cache_parameters()["maxsize"]:
                    value.cache_clear()
    gc.collect()


@contextmanager
def counting_tokens() -> Iterator[Callable[[Session, Step], int]]:
    """A ``measure`` for ``play`` that returns how many tokens a step embeds."""
    lengths: list[int] = []
    embed_tokens = Encoder.embed_tokens

    def counted(encoder: Encoder, ids: Sequence[int]) -> Any:
        lengths.append(len(ids))
        return embed_tokens(encoder, ids)

    def tokens(session: Session, step: Step) -> int:
        lengths.clear()
        session.observe(step)
        return sum(lengths)

    with mock.patch.object(Encoder, "embed_tokens", counted):
        yield tokens


def summary(times: Sequence[float] | np.ndarray) -> dict[str, float]:
    if not len(times):
        return {"count": 0}
    p50, p95, p99, most = np.percentile(times, [50, 95, 99, 100]).tolist()
    mean = float(np.mean(times))
    return {"count": len(times), "mean": mean, "p50": p50, "p95": p95, "p99": p99, "max": most}


def summaries(times: Mapping[str, Any]) -> Table:
    return {name: summary(each) for name, each in times.items()}
