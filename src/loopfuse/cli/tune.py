"""``loopfuse tune``: fit the thresholds to labelled runs, and write them as settings."""

import itertools
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.bar import Bar
from rich.table import Column

from loopfuse.cli import options
from loopfuse.cli.evaluate import AssumeHealthy, Labels, interval, print_notes, right, title
from loopfuse.cli.terminal import console, errors, plain, print_json, progress, table
from loopfuse.config import Config
from loopfuse.errors import InputError
from loopfuse.report.summary import counted
from loopfuse.scan import scan_runs

if TYPE_CHECKING:
    from loopfuse.tuning import Tuning


def tune(
    files: options.Files,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the settings to this file."),
    ] = None,
    max_false_alarms: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="Healthy runs that may be flagged: 1.5% unless given."),
    ] = None,
    max_false_stops: Annotated[
        str | None,
        typer.Option(
            metavar="RATE",
            help="Good runs that may be stopped: unless given, 1.5% of successes, none healthy.",
        ),
    ] = None,
    labels: Labels = None,
    assume_healthy: AssumeHealthy = False,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    format: options.Format = None,
    as_json: options.Json = False,
    html: options.Html = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For folds and candidates.")] = 0,
    jobs: options.Jobs = 1,
) -> None:
    """Find the thresholds that catch most loops within a budget of false alarms."""
    from loopfuse import tuning

    if output:
        options.check_folder(output)
        # `-o *.jsonl` would otherwise take the place of the first transcript.
        if output.suffix.lower() != ".toml" and output.exists():
            raise InputError(f"{output}: exists and is no .toml file, so it will not be replaced")
    result = tuning.tune(
        files,
        options.load_config(preset, config),
        max_false_alarms=max_false_alarms,
        max_false_stops=max_false_stops,
        labels=labels,
        assume_healthy=assume_healthy,
        format=format,
        seed=seed,
        jobs=jobs,
        progress=partial(progress, doing="Measuring"),
    )
    # The files come first, so that a closed pipe does not lose them.
    written = _write(result.config, output) if output else "Nothing was written: give -o FILE."
    if html:
        _write_report(result, html, jobs)
    if as_json:
        print_json(result.to_json())
    else:
        _print_curve(result)
        _print_result(result)
    errors.print(plain(written), soft_wrap=True)


def _write(config: Config, path: Path) -> str:
    """Save the settings, and keep a copy of any others that were there."""
    with tempfile.TemporaryDirectory() as folder:
        config.save(new := Path(folder, "new.toml"))
        kept = ""
        if path.is_file() and path.read_bytes() not in (b"", new.read_bytes()):
            names = (path.with_name(f"{path.name}.{n}.bak") for n in itertools.count(1))
            backup = shutil.copy2(path, next(name for name in names if not name.exists()))
            kept = f" What it held before is now in {backup}."
        shutil.copyfile(new, path)
    return f"Wrote {path}.{kept}"


def _print_curve(result: "Tuning") -> None:
    from loopfuse.tuning.tolerance import percent

    if not result.curve:
        return
    rows = table(
        *right("Budget", "False\nalarms", "Caught"),
        Column(width=25),
        *right("Successes\nstopped", "Waste\ncut"),
    )
    for budget, figures in result.curve:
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


def _print_result(result: "Tuning") -> None:
    rows = table("", *right("Before", "After,\nheld out", "95% interval", "Chosen,\nall runs"))
    for name, before in result.before.items():
        after, chosen = getattr(result.held_out, name), getattr(result.figures, name)
        if before.total:
            rates = (f"{before.rate:.1%}", f"{after.rate:.1%}", interval(after), str(chosen))
            rows.add_row(title(name), *rates)
    console.print(rows, "")
    console.print(*_choices(result), sep="\n")
    print_notes(result.notes)


def _choices(result: "Tuning") -> list[str]:
    from loopfuse.tuning.tuner import thresholds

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


def _write_report(result: "Tuning", path: Path, jobs: int) -> None:
    from loopfuse.report.accuracy import write_tune_page

    held_out = "After and the curve are held out. The runs below are under the chosen thresholds."
    write_tune_page(
        path,
        progress(scan_runs(result.runs, result.config, jobs=jobs), "Writing the report"),
        result.config,
        before=result.before,
        after=result.held_out,
        curve=[point.held_out for point in result.curve],
        max_false_alarms=result.tolerance.false_alarms,
        notes=[held_out, *_choices(result), *result.notes],
    )
    errors.print(plain(f"Wrote {path}."), soft_wrap=True)
