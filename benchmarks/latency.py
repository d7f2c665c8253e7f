"""What recorded steps cost: beside the peers, by interface, and by store."""

import asyncio
import itertools
import random
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.timing import (
    Table,
    counting_tokens,
    interleaved,
    observe,
    play,
    summaries,
    timed,
    timer,
)
from benchmarks.workload import Workload, new_detector, write_runs
from loopfuse import Detector, Session, Step, ToolCall
from loopfuse.scan import replay
from loopfuse.transcripts import Prompt, Run, read_runs, to_messages

_CHUNK = 16


def steps(work: Workload) -> dict[str, Table]:
    def timers() -> dict:
        found = {"loopfuse": timer(work.cold_detector())}
        if peers.installed("unwedge"):
            found["unwedge"] = peers.unwedge()
        if peers.installed("nudgeops", "langgraph"):
            found["nudgeops"] = peers.nudgeops()
        return found

    times = interleaved(timers, work.runs, work.sizes.passes)
    with counting_tokens() as count:
        detector = new_detector()
        tokens = np.array([n for run in work.runs for n in play(detector, run, count)])
    ours, embeds = times["loopfuse"], tokens > 0
    gate = summaries({"settled by cheap layers": ours[~embeds], "embedded": ours[embeds]})
    for row, chosen in zip(gate.values(), (~embeds, embeds), strict=True):
        row["share %"] = 100 * chosen.mean()
        row["mean tokens"] = tokens[chosen].sum() / max(chosen.sum(), 1)
    return {"steps": summaries(times), "gate": gate}


def baseline(work: Workload) -> dict[str, Table]:
    """Time both on one sample of steps, since the baseline is too slow to run on all."""
    if not peers.installed("sentence_transformers"):
        return {}
    places = [(n, at) for n, run in enumerate(work.runs) for at in range(len(run.steps))]
    chosen = sorted(random.Random(0).sample(places, min(len(places), 3 * work.sizes.repetitions)))
    items = [
        (work.runs[n], [at for _, at in group])
        for n, group in itertools.groupby(chosen, lambda place: place[0])
    ]
    dtype, theirs = peers.whole_step()

    def timers() -> dict:
        ours = timer(work.cold_detector())
        return {
            "loopfuse": lambda item: np.take(ours(item[0]), item[1]),
            "sentence-transformers": lambda item: [theirs(item[0].steps[at])[0] for at in item[1]],
        }

    table = summaries(interleaved(timers, items, work.sizes.passes))
    table["sentence-transformers"]["weights"] = dtype
    return {"baseline": table}


def interfaces(work: Workload) -> dict[str, Table]:
    with asyncio.Runner() as runner, tempfile.TemporaryDirectory() as folder:

        async def aobserve(session: Session, step: Step) -> float:
            started = time.process_time()  # The work is done in another thread.
            await session.aobserve(step)
            return (time.process_time() - started) * 1e6

        def timers() -> dict:
            shared = new_detector()  # For the calls that never reach the model.
            return {
                "observe": timer(work.cold_detector()),
                "aobserve": timer(work.cold_detector(), lambda *a: runner.run(aobserve(*a))),
                "feed": partial(_feed, work.cold_detector()),
                "scan": partial(_scan, work.cold_detector(), Path(folder, "run.jsonl")),
                "check, per call": lambda run: itertools.chain(*play(shared, run, _check)),
                "stream, per chunk": lambda run: itertools.chain(*play(shared, run, _stream)),
            }

        return {"interfaces": summaries(interleaved(timers, work.sample, work.sizes.passes))}


def _feed(detector: Detector, run: Run) -> list[float]:
    session, messages, times = detector.session(), [], []
    for event in run.events:
        messages += to_messages([event])
        if not isinstance(event, Prompt):
            times.append(timed(session.feed, messages))
    session.close()
    return times


def _scan(detector: Detector, path: Path, run: Run) -> list[float]:
    """A run is read and judged as a whole, so each of its steps gets an equal share."""
    write_runs([run], path)
    spent = timed(lambda: [replay(detector, each) for each in read_runs([path], labels=False)])
    return [spent / len(run.steps)] * len(run.steps)


def _check(session: Session, step: Step) -> list[float]:
    asked = [ToolCall(name=call.name, arguments=call.arguments) for call in step.calls]
    times = [timed(session.check, call) for call in asked]
    session.observe(step)
    return times


def _stream(session: Session, step: Step) -> list[float]:
    add = session.stream().add
    return [timed(add, step.text[at : at + _CHUNK]) for at in range(0, len(step.text), _CHUNK)]


def redis(work: Workload) -> dict[str, Table]:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not (program and peers.installed("redis")):
        return {}
    wall_time = partial(observe, clock=time.perf_counter)  # Waiting for the server counts.

    def in_turns(url: str):
        workers = itertools.cycle([work.cold_detector(url), work.cold_detector(url)])
        return lambda session, step: wall_time(next(workers).session(session.id), step)

    with _redis_server(program) as (url, client):

        def timers() -> dict:
            return {
                "memory": timer(work.cold_detector(), wall_time),
                "Redis": timer(work.cold_detector(url), wall_time),
                "Redis, two workers in turn": timer(new_detector(store=url), in_turns(url)),
            }

        table = summaries(interleaved(timers, work.sample, work.sizes.passes))

        def round_trips(measure, session: Session, step: Step) -> int:
            before = client.info("stats")["total_writes_processed"]
            measure(session, step)
            return client.info("stats")["total_writes_processed"] - before - 1  # INFO adds one.

        detector = new_detector(store=url)
        for name, measure in (("Redis", observe), ("Redis, two workers in turn", in_turns(url))):
            count = partial(round_trips, measure)
            play(detector, work.sample[0], measure)  # Connecting takes round trips of its own.
            trips = [n for run in work.sample for n in play(detector, run, count)]
            table[name]["round trips"] = np.mean(trips)
    return {"redis": table}


@contextmanager
def _redis_server(program: str) -> Iterator[tuple]:
    """A server of our own on the loopback interface, which saves nothing."""
    import redis
    import stamina

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"redis://127.0.0.1:{port}/0"
    with tempfile.TemporaryDirectory() as folder, redis.Redis.from_url(url) as client:
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        server = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        try:
            time.sleep(0.2)
            stamina.retry(on=redis.ConnectionError)(client.ping)()
            yield url, client
        finally:
            server.kill()
            server.wait()


def adapters(work: Workload) -> dict[str, Table]:
    from benchmarks.adapters import added_time

    added = added_time(new_detector(), rounds=work.sizes.repetitions // 5)
    return {"adapters": {name: {"added per step": each} for name, each in added.items()}}
