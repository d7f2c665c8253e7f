"""The targets. Times are compared within one run only, so most are ratios."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.timing import Table

_HOLDS = {"≤": operator.le, "≥": operator.ge}


class Target(NamedTuple):
    name: str
    sign: str
    limit: float
    measure: Callable[[dict[str, Table]], float]
    """It raises ``KeyError`` if a part was not run or a peer is not installed."""


def _column(table: Table, name: str) -> list[float]:
    return [row[name] for row in table.values()]


def _ratio(table: str, column: str, above: str, below: str) -> Callable:
    return lambda t: t[table][above][column] / t[table][below][column]


def _last_by_first(table: str, column: str) -> Callable:
    return lambda t: _column(t[table], column)[-1] / _column(t[table], column)[0]


def _by_mean(peer: str, figure: Callable) -> Callable:
    return lambda t: figure(t) / t["steps"][peer]["mean"]


def _worst(t: dict[str, Table]) -> float:
    return max(t["steps"]["loopfuse"]["max"], *_column(t["worst"], "max"))


def _heavy_starts(t: dict[str, Table]) -> int:
    names = ("import loopfuse", "loopfuse --help")
    return sum(t["startup"][name]["loads"] != "nothing heavy" for name in names)


# fmt: off
TARGETS = [
    Target("Mean observe ÷ nudgeops' mean", "≤", 1 / 4,
           _ratio("steps", "mean", "loopfuse", "nudgeops")),
    Target("sentence-transformers + FAISS ÷ mean observe", "≥", 50,
           _ratio("baseline", "mean", "sentence-transformers", "loopfuse")),
    Target("p95 observe ÷ nudgeops' mean", "≤", 1,
           _by_mean("nudgeops", lambda t: t["steps"]["loopfuse"]["p95"])),
    Target("Worst step ÷ nudgeops' mean", "≤", 5,
           _by_mean("nudgeops", _worst)),
    Target("Median step that cheap layers settle ÷ unwedge's mean", "≤", 1 / 3,
           _by_mean("unwedge", lambda t: t["gate"]["settled by cheap layers"]["p50"])),
    Target("Time of a session's late steps ÷ its step 100", "≤", 1.1,
           _last_by_first("length", "mean")),
    Target("MB gained from a session's step 100 to its last", "≤", 1,
           lambda t: _column(t["ageing"], "MB")[-1] - t["ageing"]["100"]["MB"]),
    Target("feed with 2,000 messages ÷ with 20", "≤", 1.5, _last_by_first("history", "mean")),
    Target("Speed of two threads ÷ one, on steps that embed", "≥", 1.5,
           _ratio("threads", "best", "1", "2")),
    Target("KB for each live session", "≤", 150, lambda t: max(_column(t["memory"], "KB each"))),
    Target("MB before any session", "≤", 600, lambda t: max(_column(t["memory"], "MB before"))),
    Target("Of import and --help, those that load a heavy library", "≤", 0, _heavy_starts),
    Target("First verdict ÷ loading the tokenizer", "≤", 3,
           _ratio("startup", "ms", "first verdict", "tokenizer alone")),
    Target("Mean observe, Redis ÷ memory", "≤", 1.5, _ratio("redis", "mean", "Redis", "memory")),
    Target("Round trips to Redis for a step", "≤", 2,
           lambda t: t["redis"]["Redis, two workers in turn"]["round trips"]),
    Target("Soak: memory of the last wave ÷ the first", "≤", 1.02, _last_by_first("soak", "MB")),
    Target("scan: peak memory at 10× the input ÷ at 1×", "≤", 1.05,
           _ratio("scan", "peak MB", "10×, --jobs 1", "1×, --jobs 1")),
]
# fmt: on


def against_targets(tables: dict[str, Table]) -> Table:
    rows = {}
    for name, sign, limit, measure in TARGETS:
        try:
            value = measure(tables)
            result = "met" if _HOLDS[sign](value, limit) else "MISSED"
        except (KeyError, ZeroDivisionError):  # A peer takes no time on runs without calls.
            value, result = None, "not measured"
        rows[name] = {"measured": value, "target": f"{sign} {limit:.4g}", "result": result}
    return rows
