"""How a step's cost changes with its size, the window, the history and the number of threads."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.timing import (
    Table,
    counting_tokens,
    interleaved,
    observe,
    summaries,
    summary,
    timed,
)
from benchmarks.workload import CONFIG, WINDOW, Pool, Workload, new_detector
from loopfuse import Detector, Session, Step, ToolCall
from loopfuse._values import as_text
from loopfuse.transcripts import to_messages

_MB = 1_000_000
_BURST = 10


def _starts(work: Workload) -> range:
    """Positions spread evenly over the pool, at each of which a burst of steps starts."""
    bursts = max(work.sizes.repetitions // _BURST, 1)
    stride = max(len(work.pool) // bursts, _BURST)
    return range(0, bursts * stride, stride)


def _measure_and_close(session: Session, steps: list[Step], measure=observe) -> list[float]:
    times = [measure(session, step) for step in steps]
    session.close()
    return times


def window(work: Workload) -> dict[str, Table]:
    pool, largest = work.pool, max(work.sizes.windows)

    def play(size: int, detector: Detector, start: int) -> list[float]:
        at = start + largest
        return _measure_and_close(pool.session(detector, at - size, size), pool.steps(at, _BURST))

    timers = {
        str(size): partial(play, size, new_detector(CONFIG.derive(loops={"window": size})))
        for size in work.sizes.windows
    }
    return {"window": summaries(interleaved(lambda: timers, _starts(work), work.sizes.passes))}


def _text(pool: Pool, start: int, size: int) -> str:
    """Recorded text of any length."""
    pieces, length = [], 0
    while length <= size:
        step = pool.step(start + len(pieces))
        pieces.append("\n".join([step.text, *(as_text(call.result) for call in step.calls)]))
        length += len(pieces[-1]) + 1
    return "\n".join(pieces)[:size]


def _call(n: int, result: object) -> ToolCall:
    return ToolCall(name="read_file", arguments={"path": f"logs/part-{n}.txt"}, result=result)


def text(work: Workload) -> dict[str, Table]:
    pool, detector = work.pool, new_detector()

    def play(size: int, start: int) -> list[float]:
        step = Step(calls=[_call(start, _text(pool, start + WINDOW, size))])
        return _measure_and_close(pool.session(detector, start, WINDOW), [step])

    timers = {str(10**power): partial(play, 10**power) for power in range(2, 7)}
    return {"text": summaries(interleaved(lambda: timers, _starts(work), work.sizes.passes))}


def worst(work: Workload) -> dict[str, Table]:
    """Time very large steps, each after a full window and a goal that have no vectors yet."""
    pool, detector = work.pool, new_detector()
    no_model = new_detector(CONFIG.derive(semantic=False))

    def records(start: int) -> object:
        lines = enumerate(_text(pool, start, _MB).splitlines())
        rows = [{"line": number, "text": line} for number, line in lines]
        return rows[: len(rows) * _MB // len(json.dumps(rows, ensure_ascii=False)) + 1]

    def parallel(start: int, size: int) -> list[Step]:
        whole = _text(pool, start, 50 * size)
        return [Step(calls=[_call(n, whole[n * size : (n + 1) * size]) for n in range(50)])]

    cases = {
        "1 MB of text": lambda start: [Step(calls=[_call(0, _text(pool, start, _MB))])],
        "1 MB of Python objects": lambda start: [Step(calls=[_call(0, records(start))])],
        "50 calls of 2 KB": lambda start: parallel(start, 2000),
        "50 calls of 20 KB": lambda start: parallel(start, 20_000),
        "the slowest of ten recorded steps": lambda start: pool.steps(start, _BURST),
    }

    def play(case, start: int, measure=observe) -> list[float]:
        session = detector.restore(pool.session(no_model, start, WINDOW).snapshot())
        return [max(_measure_and_close(session, case(start + WINDOW), measure))]

    timers = {name: partial(play, case) for name, case in cases.items()}
    table = summaries(interleaved(lambda: timers, _starts(work), work.sizes.passes))
    with counting_tokens() as count:
        for name, row in table.items():
            row["most tokens"] = max(timers[name](start, count)[0] for start in _starts(work))
    return {"worst": table}


def history(work: Workload) -> dict[str, Table]:
    """Both sessions have the same full window, and get the same new steps."""
    pool, detector = work.pool, new_detector()

    def play(size: int, start: int) -> list[float]:
        first = now = start + 2000
        messages: list[dict] = []
        while len(messages) < size:
            first -= 1
            messages[:0] = to_messages([pool.step(first)])
        before = max(first - (now - 2 * WINDOW), 0)
        session = pool.session(detector, first - before, before, goal=now)
        session.feed(messages)
        times = []
        for step in pool.steps(now, _BURST):
            messages += to_messages([step])
            times.append(timed(session.feed, messages))
        session.close()
        return times

    timers = {str(size): partial(play, size) for size in (20, 2000)}
    return {
        "history": summaries(interleaved(lambda: timers, _starts(work)[::2], work.sizes.passes))
    }


def threads(work: Workload) -> dict[str, Table]:
    """Steps that embed, each in a session of its own that is restored before every pass."""
    pool, detector = work.pool, new_detector()
    cases: list[tuple[bytes, Step]] = []
    with counting_tokens() as count:
        for n in range(work.sizes.repetitions):
            start = n * len(pool) // work.sizes.repetitions
            session = pool.session(detector, start, WINDOW)
            for step in pool.steps(start + WINDOW, WINDOW):
                before = session.snapshot()
                if count(session, step):
                    cases.append((before, step))
                    break
    if not cases:
        return {}

    def play(count: int, _: int) -> list[float]:
        ready = [(detector.restore(snapshot), step) for snapshot, step in cases]

        def share(n: int) -> None:
            for session, step in ready[n::count]:
                session.observe(step)

        with ThreadPoolExecutor(count) as workers:
            spent = timed(lambda: list(workers.map(share, range(count))), clock=time.perf_counter)
        return [spent / len(ready)]

    timers = {str(count): partial(play, count) for count in (1, 2)}
    times = interleaved(lambda: timers, range(3 * work.sizes.passes), 1)
    return {
        "threads": {
            name: {"count": len(cases), "best": each.min(), "median": summary(each)["p50"]}
            for name, each in times.items()
        }
    }
