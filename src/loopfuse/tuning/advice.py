"""What a user should know before trusting tuned thresholds."""

import math
from collections.abc import Iterator

from loopfuse.tuning.figures import Figures, share_of_runs
from loopfuse.tuning.folds import FOLDS
from loopfuse.tuning.tolerance import Tolerance, percent

_FEW_LOOPS = 20
_Z_SQUARED = 1.96**2


def on_data(figures: Figures, tolerance: Tolerance, folds: int) -> Iterator[str]:
    healthy, loops = figures.false_alarms.total, figures.caught.total
    good = max(healthy, figures.successes_stopped.total)
    for what, count, limit in (
        ("false alarms", healthy, tolerance.false_alarms),
        ("false stops", good, tolerance.successes_stopped),
    ):
        ceiling = share_of_runs(0, count).high or 1
        if ceiling > limit:
            # Where Wilson's upper bound for no hits comes down to the limit.
            needed = f"about {math.ceil(_Z_SQUARED / limit - _Z_SQUARED):,}" if limit else None
            yield (
                f"Too few good runs to support a budget of {percent(limit)} {what}: with none in "
                f"{count:,}, the true rate may still be {ceiling:.1%}. "
                + (f"It takes {needed} runs." if needed else "No number of runs can show 0%.")
            )
    if not loops:
        yield "No run is labelled a loop, so thresholds move only as far as the good runs need."
    elif loops < _FEW_LOOPS:
        yield f"Too few loops ({loops}) to compare settings well; label {_FEW_LOOPS} or more."
    if folds < FOLDS:
        yield f"Too few tasks ({folds}) for {FOLDS} folds, so the held-out figures say little."


def on_result(
    figures: Figures, held_out: Figures, tolerance: Tolerance, *, changed: bool
) -> Iterator[str]:
    if over := _over(figures, tolerance):
        yield (
            f"No setting meets the budget; the closest has {over}. What is left comes from "
            "budgets, fixed rules or wrong labels, which thresholds do not change: eval lists "
            "those runs."
        )
    elif not changed:
        yield "The starting thresholds (the defaults, unless you set others) are as good: kept."
    elif over := _over(held_out, tolerance):
        yield f"Held out, the budget is exceeded, as it may be on new runs: {over}."


def _over(figures: Figures, tolerance: Tolerance) -> str:
    return " and ".join(
        f"{name.replace('_', ' ')} at {getattr(figures, name)}"
        for name in tolerance.exceeded_by(figures)
    )
