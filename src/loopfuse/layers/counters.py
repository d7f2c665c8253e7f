"""Failures, and how hard one tool is used. Volume alone is evidence, not a loop."""

from collections.abc import Sequence
from typing import NamedTuple

from loopfuse.layers.fingerprint import Print


class Counters(NamedTuple):
    failed: float
    empty: float
    """1 if the result is blank or says that there is nothing."""
    error_streak: float
    """Uses of this tool in a row that failed. Parallel calls count once."""
    fruitless_streak: float
    """Steps in a row that failed or found nothing, whatever the tool."""


def measure(step: Print, window: Sequence[Print]) -> Counters:
    errors = fruitless = 0
    if step.failed or step.empty:
        newest_first = (step, *reversed(window))
        for each in newest_first:
            if not (each.failed or each.empty):
                break
            fruitless += 1
        for each in newest_first if step.failed else ():
            if each.calls and each.calls[0].tool == step.calls[0].tool:
                if not each.failed:
                    break
                errors += 1
    return Counters(step.failed, step.empty, errors, fruitless)


def calls_per_minute(step: Print, window: Sequence[Print]) -> int:
    """In how many steps of the last minute this step's busiest tool was used."""
    if step.time is None or not step.calls:
        return 0
    now = step.time
    recent = [
        {call.tool for call in each.calls}
        for each in (*window, step)
        if each.time is not None and 0 <= now - each.time < 60
    ]
    return max(sum(tool in tools for tools in recent) for tool in recent[-1])
