"""What a scan found, in the terminal: the table of flagged runs, and one run's story."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from rich.padding import Padding
from rich.table import Column
from rich.text import Text

from loopfuse.cli.terminal import Squeezed, console, errors, plain, table, working
from loopfuse.config import Config
from loopfuse.report.likeness import Likeness
from loopfuse.report.story import Glance, tell
from loopfuse.report.summary import (
    Summary,
    counted,
    footnotes,
    money_of,
    saving_in_words,
    shown_id,
    tokens_of,
)
from loopfuse.scan import Scanned
from loopfuse.verdict import Action, Verdict

_STYLES = {Action.NUDGE: "yellow", Action.STOP: "red"}


def _figures(*headers: str) -> list[Column]:
    return [Column(header, justify="right", no_wrap=True) for header in headers]


def print_table(summary: Summary, most: int | None) -> None:
    rows = summary.rows[:most]
    if not rows:
        return
    money = ["Money"] * any(row.saved.known_cost for row in rows)
    runs = table(
        "Run",
        Column("Kind", no_wrap=True),
        *_figures("Steps", "Nudge", "Stop", "Tokens\nsaved", *money),
    )
    for row in rows:
        runs.add_row(
            Squeezed(row.id),
            row.kind,
            str(row.steps),
            plain(row.nudge_step or "", _STYLES[Action.NUDGE]),
            plain(row.stop_step or "", _STYLES[Action.STOP]),
            tokens_of(row.saved) if row.saved.steps else "",
            *[money_of(row.saved)] * len(money),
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
        console.print(f"The stops would have saved {saving_in_words(summary.saved)}.")
    for note in footnotes(summary.saved):
        console.print(note, style="dim")


def write_report(path: Path, summary: Summary, config: Config) -> None:
    from loopfuse.report.page import write_scan_page

    with working("Writing the report"):
        write_scan_page(path, summary, config)
    errors.print(plain(f"Wrote {path}."), soft_wrap=True)


def print_steps(steps: Sequence[Glance], likeness: Likeness) -> None:
    """One line a step. The figure compares what it tried with the closest earlier step shown."""
    lines = table(
        *_figures("Step"),
        Column("Tried", ratio=5, no_wrap=True),
        Column("Got", ratio=2, no_wrap=True),
        *_figures(likeness.name.split()[-1].title(), "Score"),
        Column(no_wrap=True, width=5),
    )
    lines.expand = True
    tried = [step.tried for step in steps]
    alike = likeness.to_closest_earlier(tried)
    for step, before, value in zip(steps, ["", *tried], alike, strict=False):
        lines.add_row(
            str(step.number),
            plain(_from_difference(step.tried, before)),
            plain(step.got),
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


def print_story(scanned: Scanned, config: Config) -> None:
    story, loops, likeness = tell(scanned), config.loops, Likeness(config)
    title = plain(shown_id(scanned.run.id), "bold")
    console.print(Text.assemble(title, f": {counted(len(scanned.verdicts), 'step')}"))
    if len(story.nearby) < len(scanned.verdicts):
        console.print(f"Shown: steps {story.nearby[0].number} to {story.nearby[-1].number}.")
    if story.goal:
        console.print(plain(f"Task: {story.goal}"))
    console.print()
    print_steps(story.nearby, likeness)
    console.print(
        f"{likeness.name.capitalize()}: of what was tried, with the closest step above. Score: the "
        f"evidence so far; "
        f"nudge at {loops.nudge_at:.3g}, stop at {loops.stop_at:.3g}; exact repeats, dead polls, "
        "chants and budgets go by rule.\n",
        style="dim",
    )
    told = set()
    for alarm in story.alarms:
        print_alarm(alarm, message=alarm.action not in told)
        told.add(alarm.action)
    if not story.alarms:
        console.print("Neither nudged nor stopped.")
    *earlier, judged = story.cards
    for card in earlier:
        if match := card.match:
            action = (
                "the same action" if match.same_action else _shared(match.action_overlap, "action")
            )
            result = (
                "the same result" if match.same_result else _shared(match.result_overlap, "result")
            )
            console.print(f"Step {judged.glance.number} and step {match.step}: {action}, {result}.")
    if scanned.saved.steps:
        console.print(f"The stop would have saved {saving_in_words(scanned.saved)}.", style="bold")
    for note in footnotes(scanned.saved):
        console.print(note, style="dim")
    console.print()


def _shared(overlap: float, what: str) -> str:
    return f"{overlap:.0%} of the {what}'s words"
