"""``loopfuse scan``: find the loops in recorded runs."""

import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from loopfuse.cli import findings, options
from loopfuse.cli.outputs import check_outputs
from loopfuse.cli.terminal import complain, console, notify, print_json, progress
from loopfuse.errors import InputError
from loopfuse.report.summary import PAGE_ROWS, Summary, counted, shown_id
from loopfuse.scan import Scanned, scan_runs
from loopfuse.scan.label_sheet import LabelSheet, id_cell
from loopfuse.transcripts import Run, read_runs

_TABLE_ROWS = 30


class FailOn(StrEnum):
    NUDGE = "nudge"
    STOP = "stop"


def scan(
    files: options.Files,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    format: options.Format = None,
    as_json: options.Json = False,
    show_all: Annotated[
        bool, typer.Option("--all", help=f"List every flagged run, not the worst {_TABLE_ROWS}.")
    ] = False,
    explain: Annotated[
        str | None, typer.Option(metavar="ID", help="Scan only this run, and show it step by step.")
    ] = None,
    html: options.Html = None,
    labels_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a CSV to label, for eval and tune.")
    ] = None,
    fail_on: Annotated[
        FailOn | None,
        typer.Option(case_sensitive=False, help="Exit with status 1 if a run gets this, or worse."),
    ] = None,
    jobs: options.Jobs = 1,
) -> None:
    """Replay transcripts, and show where each run went in circles."""
    check_outputs({"--html": html, "--labels-out": labels_out}, [*files, config])
    settings = options.load_config(preset, config)
    sheet = LabelSheet(labels_out) if labels_out else None
    most = PAGE_ROWS if html else _TABLE_ROWS
    summary = Summary(None if show_all else most, details=html is not None)
    runs = read_runs(files, format=format, labels=False)
    runs = runs if explain is None else _only(explain, runs)
    # A progress display would overwrite results that are printed as each run finishes.
    counting = explain is None and not (as_json and sys.stdout.isatty())
    for scanned in progress(scan_runs(runs, settings, jobs=jobs), "Scanning", show=counting):
        if isinstance(scanned, InputError):
            complain(scanned)
            summary.unreadable += 1
            continue
        summary.add(scanned)
        if sheet:
            sheet.add(scanned)
        if as_json:
            print_json(_as_json(scanned))
        elif explain is not None:
            findings.print_run(scanned, settings)
    if not summary.runs:
        raise InputError("no run was scanned")

    # The files come first, so that a closed pipe does not lose them.
    if sheet:
        sheet.write()
        notify(f"Wrote {labels_out}: put yes or no under loop.")
        if sheet.duplicates:
            complain(f"no row for {counted(sheet.duplicates, 'run')} with the id of an earlier one")
    if html:
        findings.write_report(html, "scan.html", summary, settings)
    if not as_json and explain is None:
        findings.print_table(summary, None if show_all else _TABLE_ROWS)
        findings.print_totals(summary)
        if summary.flagged and not html:
            more = ", --all lists them all" * (summary.flagged > _TABLE_ROWS and not show_all)
            console.print(
                f"--explain ID shows one run{more}, --html FILE writes a report.", style="dim"
            )
    if summary.unreadable:
        raise InputError(
            f"{counted(summary.unreadable, 'error')} in the input; the rest was scanned"
        )
    if fail_on and (summary.stopped if fail_on is FailOn.STOP else summary.flagged):
        raise typer.Exit(1)


def _only(wanted: str, runs: Iterable[Run | InputError]) -> Iterator[Run | InputError]:
    """The runs with an id, as the transcript, the table or the label file spells it."""
    found = False
    similar: list[str] = []
    start, cut, end = (part.strip() for part in wanted.partition("…"))
    for run in runs:
        if isinstance(run, InputError):
            yield run
        elif id_cell(wanted) == id_cell(run.id) or (
            cut and shown_id(run.id).startswith(start) and shown_id(run.id).endswith(end)
        ):
            found = True
            yield run
        elif len(similar) < 3 and wanted.lower() in run.id.lower():
            similar.append(shown_id(run.id))
    if not found:
        hint = f"; did you mean {' or '.join(similar)}?" if similar else ""
        yield InputError(f"no run has the id {wanted}{hint}")


def _as_json(scanned: Scanned) -> dict[str, object]:
    saved = scanned.saved
    return {
        "id": scanned.run.id,
        "steps": len(scanned.verdicts),
        "nudge_step": scanned.nudge_step,
        "stop_step": scanned.stop_step,
        "kind": scanned.kind,
        "reason": scanned.verdict.reason or None,
        "saved_steps": saved.steps,
        "saved_tokens": saved.tokens,
        "saved_cost": None if saved.cost is None else round(saved.cost, 8),
        "estimated": saved.estimated,
    }
