"""The time that each framework's adapter adds to a step."""

import contextlib
import gc
import statistics
import time

from benchmarks.scripted import MODULES, Script, agent_class
from loopfuse import Detector

_PLACES = ("Lisbon", "Seoul", "Osaka", "Chengdu", "Nairobi", "Quito", "Oslo", "Perth", "Lyon")
_STEPS = len(_PLACES) + 1


def added_time(detector: Detector, rounds: int = 30) -> dict[str, float]:
    """Microseconds per step, judging included, for each framework that is installed.

    A healthy ten-step agent with an instant model and tool runs with and without the adapter, in
    turn. The figure is the median difference. Its look-ups resemble each other, so a detector with
    the embedding model pays for embedding too.
    """
    added = {}
    for framework in MODULES:
        with contextlib.suppress(ImportError):
            added[framework] = _added(agent_class(framework), detector, rounds)
    return added


def _added(build: type, detector: Detector, rounds: int) -> float:
    differences = []
    for _ in range(rounds + 1):
        bare = _seconds(build(Script(_decide), _search))
        differences.append(_seconds(build(Script(_decide), _search, detector=detector)) - bare)
    return statistics.median(differences[1:]) / _STEPS * 1e6  # The first round warms up.


def _seconds(agent) -> float:
    gc.collect()  # Otherwise one run would pay for collecting another's garbage.
    started = time.perf_counter()
    outcome = agent.run("Compare the weather in these cities.")
    seconds = time.perf_counter() - started
    if outcome.verdict:
        raise RuntimeError(f"the healthy agent was stopped: {outcome.verdict.reason}")
    return seconds


def _decide(request) -> list[str] | str:
    return [f"weather in {_PLACES[request.number - 1]}"] if request.number < _STEPS else "Done."


def _search(query: str) -> str:
    n = _PLACES.index(query.split()[-1])
    return f"{query}: {7 + 3 * n} degrees, wind {40 - 4 * n} km/h, humidity {31 + 7 * n}%"
