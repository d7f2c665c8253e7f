"""Ratios between measurements of one run, which depend less on the machine than times do."""

from contextlib import suppress

from benchmarks.timing import Table

#: A table, a row and a column. A number stands for the row at that position.
Cell = tuple[str, str | int, str]

_NUDGEOPS: Cell = ("steps", "nudgeops", "mean")

#: Each ratio's numerator and denominator.
RATIOS: dict[str, tuple[Cell, Cell]] = {
    "Mean observe ÷ nudgeops' mean": (("steps", "loopfuse", "mean"), _NUDGEOPS),
    "p95 observe ÷ nudgeops' mean": (("steps", "loopfuse", "p95"), _NUDGEOPS),
    "Slowest recorded step ÷ nudgeops' mean": (("steps", "loopfuse", "max"), _NUDGEOPS),
    "sentence-transformers + FAISS ÷ mean observe": (
        ("baseline", "sentence-transformers", "mean"),
        ("baseline", "loopfuse", "mean"),
    ),
    "Median step that cheap layers settle ÷ unwedge's mean": (
        ("gate", "settled by cheap layers", "p50"),
        ("steps", "unwedge", "mean"),
    ),
    "Time of a session's late steps ÷ its step 100": (
        ("length", -1, "mean"),
        ("length", 0, "mean"),
    ),
    "feed with 2,000 messages ÷ with 20": (("history", "2000", "mean"), ("history", "20", "mean")),
    "Speed of two threads ÷ one, on steps that embed": (
        ("threads", "1", "best"),
        ("threads", "2", "best"),
    ),
    "First verdict ÷ loading the tokenizer": (
        ("startup", "first verdict", "ms"),
        ("startup", "tokenizer alone", "ms"),
    ),
    "Mean observe, Redis ÷ memory": (("redis", "Redis", "mean"), ("redis", "memory", "mean")),
    "Soak: memory of the last wave ÷ the first": (("soak", -1, "MB"), ("soak", 0, "MB")),
    "scan: peak memory at 10× the input ÷ at 1×": (
        ("scan", "10×, --jobs 1", "peak MB"),
        ("scan", "1×, --jobs 1", "peak MB"),
    ),
}


def ratios(tables: dict[str, Table]) -> Table:
    """The ratios whose parts were run and whose peers are installed."""

    def value(table: str, row: str | int, column: str) -> float:
        rows = tables[table]
        return rows[row if isinstance(row, str) else list(rows)[row]][column]

    found = {}
    for name, (numerator, denominator) in RATIOS.items():
        with suppress(KeyError, ZeroDivisionError):  # A peer takes no time on runs without calls.
            found[name] = {"ratio": value(*numerator) / value(*denominator)}
    return found
