"""Why each step of a run got its chance, and the user messages between the steps."""

from collections.abc import Container

from rich.table import Column

from loopfuse._detection.attribution import holding_down
from loopfuse._detection.policy import StepScore
from loopfuse._detection.text import excerpt
from loopfuse.cli.terminal import console, plain, right_aligned, table
from loopfuse.config import Config, Loops
from loopfuse.detector import Detector
from loopfuse.transcripts import Prompt, Run

_MESSAGE = 160


def print_chances(run: Run, config: Config, shown: Container[int]) -> None:
    from loopfuse.tuning.scored import score_run  # The package is slow to import.

    scored = score_run(run, config, Detector(config).encoder)
    scores = {step.number: step.score for turn in scored for step in turn}
    rows = table(*right_aligned("Step", "Chance"), Column("Held down by", ratio=1))
    number = 0
    for event in run.events:
        if isinstance(event, Prompt):
            if number and number + 1 in shown:
                rows.add_row("", "", plain(f"User: {excerpt(event.text, _MESSAGE)}", "dim"))
        elif (number := number + 1) in shown and (score := scores.get(number)):
            chance = "" if score.chance is None else f"{score.chance:.2f}"
            rows.add_row(str(number), chance, plain(_why(score, config.loops)))
    console.print(rows)
    console.print(
        f"Chance: that the step is redundant. Above {config.loops.drain:.3g} it adds to the score, "
        "and below that it drains it.\n",
        style="dim",
    )


def _why(score: StepScore, loops: Loops) -> str:
    reasons = [score.excuse] if score.excuse else []
    if score.inputs and (score.chance or 0) <= loops.drain:
        reasons += holding_down(*score.inputs)
    elif not (score.may_stop or score.excuse):
        reasons.append("it could be healthy work, so it cannot stop the run")
    if score.new_message >= 0.05:
        reasons.append(f"a user message that was {score.new_message:.0%} new")
    return ", ".join(reasons)
