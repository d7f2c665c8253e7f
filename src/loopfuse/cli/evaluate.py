"""``loopfuse eval``: compare the detector's verdicts with labels."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column

from loopfuse.cli import options
from loopfuse.cli.terminal import (
    Squeezed,
    console,
    errors,
    plain,
    print_json,
    progress,
    table,
    working,
)
from loopfuse.report.summary import counted, shown_id
from loopfuse.scan import Scanned

if TYPE_CHECKING:
    from loopfuse.tuning import Evaluation, Share

_LISTED = 30

Labels = Annotated[
    Path | None,
    typer.Option("--labels", metavar="FILE", help="A CSV with the columns id and loop."),
]
AssumeHealthy = Annotated[
    bool,
    typer.Option("--assume-healthy", help="Take unlabelled runs as healthy, unless they failed."),
]


def evaluate(
    files: options.Files,
    labels: Labels = None,
    assume_healthy: AssumeHealthy = False,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    format: options.Format = None,
    as_json: options.Json = False,
    show_all: Annotated[
        bool, typer.Option("--all", help=f"List every miss and false alarm, not {_LISTED} of each.")
    ] = False,
    html: options.Html = None,
    jobs: options.Jobs = 1,
) -> None:
    """Measure loops caught and false alarms on labelled transcripts."""
    from loopfuse import tuning

    settings = options.load_config(preset, config)
    result = tuning.evaluate(
        files,
        settings,
        labels=labels,
        assume_healthy=assume_healthy,
        format=format,
        jobs=jobs,
        progress=partial(progress, doing="Replaying"),
    )
    if html:
        from loopfuse.report.accuracy import Table, write_eval_page

        tables = [Table(*each) for each in _breakdowns(result)]
        notes = [*_delays(result), *result.notes]
        with working("Writing the report"):
            write_eval_page(html, result.runs, settings, result.figures, tables=tables, notes=notes)
        errors.print(plain(f"Wrote {html}."), soft_wrap=True)
    if as_json:
        print_json(result.to_json())
    else:
        _print(result, None if show_all else _LISTED)


def right(*headers: str) -> list[Column]:
    return [Column(header, justify="right", no_wrap=True) for header in headers]


def title(name: str) -> str:
    return name.replace("_", " ").capitalize()


def interval(share: "Share") -> str:
    return "" if share.low is None else f"{share.low:.1%} to {share.high:.1%}"


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        console.print(plain(note, "yellow"))


def _print(result: "Evaluation", most: int | None) -> None:
    # The figures come last, where they stay on the screen.
    _print_runs("Missed loops", result.misses, most)
    _print_runs("False alarms", result.false_alarms, most)
    _print_runs("Successes stopped", result.successes_stopped, most)
    for (heading, *names), cells in _breakdowns(result):
        rows = table(heading, *right(*(name.replace(" ", "\n") for name in names)))
        for group, *shares in cells:
            rows.add_row(Squeezed(group), *shares)
        console.print(rows, "")
    rows = table(counted(len(result.runs), "run"), *right("", "95% interval"))
    for name, share in result.figures.items():
        rows.add_row(title(name), str(share), interval(share))
    console.print(rows, "", *_delays(result), sep="\n")
    print_notes(result.notes)


def _breakdowns(result: "Evaluation") -> Iterator[tuple[list[str], list[list[str]]]]:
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
            yield [heading, *map(title, names)], rows


def _brief(share: "Share") -> str:
    return f"{share.rate:.0%} ({share.hits}/{share.total})" if share.total else "-"


def _delays(result: "Evaluation") -> list[str]:
    delays = (("nudge", result.steps_to_nudge), ("stop", result.steps_to_stop))
    known = ", ".join(f"{steps:g} to the {flag}" for flag, steps in delays if steps is not None)
    return [f"Median steps from a loop's onset: {known}."] if known else []


def _print_runs(heading: str, runs: Sequence[Scanned], most: int | None) -> None:
    if not runs:
        return
    rows = table(heading, *right("Label", "Nudge", "Stop", "Found"))
    for each in runs[:most]:
        label, said = each.run.label, "-"
        if label and label.loop:
            spans = label.spans and f" {min(label.spans)[0]}-{max(end for _, end in label.spans)}"
            said = f"{(label.kind or 'loop')[:20]}{spans or ''}"
        elif label:
            said = "healthy"
        found = (str(value or "-") for value in (each.nudge_step, each.stop_step, each.kind))
        rows.add_row(Squeezed(shown_id(each.run.id)), plain(said), *found)
    console.print(rows)
    if most and len(runs) > most:
        console.print(f"and {len(runs) - most:,} more, which --all lists", style="dim")
    console.print()
