"""The results of ``eval`` and ``tune``, as terminal tables and as HTML reports."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.bar import Bar
from rich.table import Column

from loopfuse.cli.findings import write_report
from loopfuse.cli.terminal import (
    MiddleEllipsis,
    console,
    plain,
    print_notes,
    progress,
    right_aligned,
    table,
)
from loopfuse.config import Config
from loopfuse.report.summary import Summary, counted, shown_id
from loopfuse.scan import Scanned, scan_runs
from loopfuse.scan.workers import or_raise
from loopfuse.tuning import Evaluation, Share, Tuning
from loopfuse.tuning.evaluation import mistakes_of
from loopfuse.tuning.tolerance import percent
from loopfuse.tuning.tuner import thresholds


def write_eval_report(path: Path, result: Evaluation, config: Config) -> None:
    tables, notes = list(_breakdowns(result)), [*_delays(result), *result.notes]
    summary = summarise_labelled(result.runs)
    write_report(
        path, "eval.html", summary, config, figures=result.figures, tables=tables, notes=notes
    )


def write_tune_report(path: Path, result: Tuning, jobs: int) -> None:
    runs = or_raise(scan_runs(result.runs, result.config, jobs=jobs))
    held_out = "After and the curve are held out. The runs below are under the chosen thresholds."
    write_report(
        path,
        "tune.html",
        summarise_labelled(progress(runs, "Writing the report")),
        result.config,
        before=result.before,
        figures=result.held_out,
        curve=result.curve.values(),
        max_false_alarms=result.tolerance.false_alarms,
        notes=[held_out, *_choices(result), *result.notes],
    )


def summarise_labelled(runs: Iterable[Scanned]) -> Summary:
    """A summary that lists the wrongly judged runs first."""
    summary = Summary()
    for scanned in runs:
        summary.add(scanned, next(mistakes_of(scanned), ""))
    return summary


def print_evaluation(result: Evaluation, most: int | None) -> None:
    # The figures come last, where they stay on the screen.
    _print_runs("Missed loops", result.misses, most)
    _print_runs("False alarms", result.false_alarms, most)
    _print_runs("Successes stopped", result.successes_stopped, most)
    for (heading, *names), cells in _breakdowns(result):
        rows = table(heading, *right_aligned(*(name.replace(" ", "\n") for name in names)))
        for group, *shares in cells:
            rows.add_row(MiddleEllipsis(group), *shares)
        console.print(rows, "")
    rows = table(counted(len(result.runs), "run"), *right_aligned("", "95% interval"))
    for name, share in result.figures.items():
        rows.add_row(_title(name), str(share), _interval(share))
    console.print(rows, "", *_delays(result), sep="\n")
    print_notes(result.notes, "yellow")


def _breakdowns(result: Evaluation) -> Iterator[tuple[list[str], list[list[str]]]]:
    """The header and rows of the tables by kind and by source."""
    for heading, groups, names in (
        ("Kind", result.by_kind, ("caught", "waste_cut")),
        ("Source", result.by_source, ("caught", "false_alarms", "successes_stopped", "waste_cut")),
    ):
        rows = [
            [shown_id(group), *(_brief(getattr(figures, name)) for name in names)]
            for group, figures in groups.items()
        ]
        if rows:
            yield [heading, *map(_title, names)], rows


def _brief(share: Share) -> str:
    return f"{share.rate:.0%} ({share.hits}/{share.total})" if share.total else "-"


def _delays(result: Evaluation) -> list[str]:
    delays = (("nudge", result.steps_to_nudge), ("stop", result.steps_to_stop))
    known = ", ".join(f"{steps:g} to the {flag}" for flag, steps in delays if steps is not None)
    return [f"Median steps from a loop's onset: {known}."] if known else []


def _print_runs(heading: str, runs: Sequence[Scanned], most: int | None) -> None:
    if not runs:
        return
    rows = table(heading, *right_aligned("Label", "Nudge", "Stop", "Found"))
    for each in runs[:most]:
        label, said = each.run.label, "-"
        if label and label.loop:
            spans = label.spans and f" {min(label.spans)[0]}-{max(end for _, end in label.spans)}"
            said = f"{(label.kind or 'loop')[:20]}{spans or ''}"
        elif label:
            said = "healthy"
        found = (str(value or "-") for value in (each.nudge_step, each.stop_step, each.kind))
        rows.add_row(MiddleEllipsis(shown_id(each.run.id)), plain(said), *found)
    console.print(rows)
    if most and len(runs) > most:
        console.print(f"and {len(runs) - most:,} more, which --all lists", style="dim")
    console.print()


def _print_curve(result: Tuning) -> None:
    rows = table(
        *right_aligned("Budget", "False\nalarms", "Caught"),
        Column(width=25),
        *right_aligned("Successes\nstopped", "Waste\ncut"),
    )
    for budget, figures in result.curve.items():
        yours = budget == result.tolerance.false_alarms
        shares = (
            figures.false_alarms,
            figures.caught,
            figures.successes_stopped,
            figures.waste_cut,
        )
        alarms, caught, *rest = (f"{share.rate:.1%}" if share.total else "-" for share in shares)
        bar = Bar(1, 0, figures.caught.rate or 0)
        name = "> " * yours + percent(budget)
        rows.add_row(name, alarms, caught, bar, *rest, style="bold" if yours else None)
    console.print("What each budget of false alarms buys, on held-out folds:", rows, "", sep="\n")


def print_tuning(result: Tuning) -> None:
    if result.curve:
        _print_curve(result)
    rows = table(
        "", *right_aligned("Before", "After,\nheld out", "95% interval", "Chosen,\nall runs")
    )
    for name, before in result.before.items():
        after, chosen = getattr(result.held_out, name), getattr(result.figures, name)
        if before.total:
            rates = (f"{before.rate:.1%}", f"{after.rate:.1%}", _interval(after), str(chosen))
            rows.add_row(_title(name), *rates)
    console.print(rows, "")
    console.print(*_choices(result), sep="\n")
    print_notes(result.notes, "yellow")


def _choices(result: Tuning) -> list[str]:
    old = thresholds(result.start.loops)
    settings = (
        f"{name} {value:g}" + f" (was {old[name]:g})" * (value != old[name])
        for name, value in thresholds(result.config.loops).items()
    )
    return [
        f"Chosen: {', '.join(settings)}.",
        f"Suggested, not applied: budget.steps = {result.step_budget} "
        f"(now {result.start.budget.steps or 'off'}). "
        f"The longest turn of a good run has {counted(result.longest_turn, 'step')}.",
    ]


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _interval(share: Share) -> str:
    return "" if share.low is None else f"{share.low:.1%} to {share.high:.1%}"
