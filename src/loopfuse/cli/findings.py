"""What a scan found, in the terminal: the table of flagged runs, and one run step by step."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from rich.padding import Padding
from rich.table import Column
from rich.text import Text

from loopfuse.cli.explain import print_chances
from loopfuse.cli.terminal import (
    MiddleEllipsis,
    console,
    notify,
    plain,
    print_notes,
    right_aligned,
    table,
    working,
)
from loopfuse.config import Config
from loopfuse.report.detail import StepLine, run_detail
from loopfuse.report.similarity import StepSimilarity
from loopfuse.report.summary import (
    Summary,
    counted,
    footnotes,
    format_cost,
    format_saving,
    format_tokens,
    shown_id,
)
from loopfuse.scan import Scanned
from loopfuse.verdict import Action, Verdict

_STYLES = {Action.NUDGE: "yellow", Action.STOP: "red"}


def print_table(summary: Summary, most: int | None) -> None:
    rows = summary.rows[:most]
    if not rows:
        return
    money = ["Money"] * any(row.saved.known_cost for row in rows)
    runs = table(
        "Run",
        Column("Kind", no_wrap=True),
        *right_aligned("Steps", "Nudge", "Stop", "Tokens\nsaved", *money),
    )
    for row in rows:
        runs.add_row(
            MiddleEllipsis(row.id),
            row.kind,
            str(row.steps),
            plain(row.nudge_step or "", _STYLES[Action.NUDGE]),
            plain(row.stop_step or "", _STYLES[Action.STOP]),
            format_tokens(row.saved) if row.saved.steps else "",
            *[format_cost(row.saved)] * len(money),
        )
    console.print(runs)
    if hidden := summary.flagged - len(rows):
        console.print(f"and {hidden:,} more, with less waste", style="dim")
    console.print()


def print_totals(summary: Summary) -> None:
    scanned = f"{counted(summary.runs, 'run')}, {counted(summary.steps, 'step')}"
    if not summary.flagged:
        where = " in what could be read" if summary.unreadable else ""
        console.print(f"{scanned}: no loops found{where}.", style="bold")
        return
    console.print(
        f"{scanned}: {summary.stopped:,} would be stopped, "
        f"and {summary.flagged - summary.stopped:,} only nudged.",
        style="bold",
    )
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in summary.kinds.most_common())
    console.print(f"Kinds: {kinds}.")
    if summary.saved.steps:
        console.print(f"The stops would have saved {format_saving(summary.saved)}.")
    print_notes(footnotes(summary.saved), "dim")


def write_report(
    path: Path, template: str, summary: Summary, config: Config, **context: object
) -> None:
    from loopfuse.report.page import write_page

    with working("Writing the report"):
        write_page(path, template, summary, config, **context)
    notify(f"Wrote {path}.")


def print_steps(steps: Sequence[StepLine], similarity: StepSimilarity) -> None:
    """One line a step. The figure compares its action with the closest earlier step shown."""
    lines = table(
        *right_aligned("Step"),
        Column("Tried", ratio=5, no_wrap=True),
        Column("Got", ratio=2, no_wrap=True),
        *right_aligned(similarity.name.split()[-1].title(), "Score"),
        Column(no_wrap=True, width=5),
    )
    lines.expand = True
    actions = [step.action for step in steps]
    closest = [row[:n].max() if n else None for n, row in enumerate(similarity.matrix(actions))]
    for step, before, value in zip(steps, ["", *actions], closest, strict=False):
        lines.add_row(
            str(step.number),
            plain(_from_difference(step.action, before)),
            plain(step.result),
            "" if value is None else f"{value:.2f}",
            "" if step.score is None else f"{step.score:.2f}",
            Text(step.alarm, _STYLES[step.alarm]) if step.alarm else "saved" * (step.score is None),
            style="dim" if step.score is None else None,
        )
    console.print(lines, width=min(console.width, 140))


def _from_difference(text: str, before: str) -> str:
    """Drop a long start that the line above has too, so that what differs fits the column."""
    words = text.split(" ")
    pairs = zip(words, before.split(" "), strict=False)
    same = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return " ".join([words[0], "…", *words[same:]]) if 3 < same < len(words) else text


def print_alarm(alarm: Verdict, *, message: bool = True) -> None:
    title = Text(f"{alarm.action.title()} at step {alarm.step}", f"bold {_STYLES[alarm.action]}")
    console.print(Text.assemble(title, plain(f" ({alarm.kind}). {alarm.reason}")))
    if message:
        to = "model" if alarm.action is Action.NUDGE else "user"
        console.print(Padding.indent(plain(f"To the {to}: {alarm.message}"), 2))


def print_run(scanned: Scanned, config: Config) -> None:
    detail, loops, similarity = run_detail(scanned), config.loops, StepSimilarity(config)
    title = plain(shown_id(scanned.run.id), "bold")
    console.print(Text.assemble(title, f": {counted(len(scanned.verdicts), 'step')}"))
    if len(detail.nearby) < len(scanned.verdicts):
        console.print(f"Shown: steps {detail.nearby[0].number} to {detail.nearby[-1].number}.")
    if detail.goal:
        console.print(plain(f"Task: {detail.goal}"))
    console.print()
    print_steps(detail.nearby, similarity)
    console.print(
        f"{similarity.name.capitalize()}: of what was tried, with the closest step above. "
        f"Score: the evidence so far; nudge at {loops.nudge_at:.3g}, stop at {loops.stop_at:.3g}; "
        "exact repeats, dead polls, chants and budgets go by rule.\n",
        style="dim",
    )
    print_chances(scanned.run, config, {line.number for line in detail.nearby})
    shown = set()
    for alarm in detail.alarms:
        print_alarm(alarm, message=alarm.action not in shown)
        shown.add(alarm.action)
    if not detail.alarms:
        console.print("Neither nudged nor stopped.")
    *earlier, judged = detail.compared
    for match in filter(None, (step.match for step in earlier)):
        action = _overlap("action", match.same_action, match.action_overlap)
        result = _overlap("result", match.same_result, match.result_overlap)
        console.print(f"Step {judged.line.number} and step {match.step}: {action}, {result}.")
    if scanned.saved.steps:
        console.print(f"The stop would have saved {format_saving(scanned.saved)}.", style="bold")
    print_notes(footnotes(scanned.saved), "dim")
    console.print()


def _overlap(part: str, same: bool, overlap: float) -> str:
    return f"the same {part}" if same else f"{overlap:.0%} of the {part}'s words"
