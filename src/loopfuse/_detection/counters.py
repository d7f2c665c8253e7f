"""Counters of failures and empty results."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from loopfuse._detection.fingerprint import Fingerprint
from loopfuse._detection.scorer import Raises, Unscored


class Counters(NamedTuple):
    failed: Raises
    empty: Raises
    """1 if the result is blank or says that there is nothing."""
    error_streak: Raises
    """Uses of this tool in a row that failed. Parallel calls count once."""
    fruitless_streak: Raises
    """Steps in a row that failed or found nothing, whatever the tool."""
    tool_streak: Unscored
    """Steps in a row that used this tool and no other, or that used none."""


def measure(step: Fingerprint, window: Sequence[Fingerprint]) -> Counters:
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
    tools = step.tools
    streak = 1 + sum(1 for _ in takewhile(lambda each: each.tools == tools, reversed(window)))
    return Counters(step.failed, step.empty, errors, fruitless, streak)
