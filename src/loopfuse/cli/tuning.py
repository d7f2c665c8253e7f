"""``loopfuse eval`` and ``loopfuse tune``. They import their work late, as SciPy loads slowly."""

import itertools
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from loopfuse.cli import options
from loopfuse.cli.outputs import check_outputs
from loopfuse.cli.terminal import notify, print_json, progress
from loopfuse.config import Config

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
    check_outputs({"--html": html}, [*files, labels, config])

    from loopfuse import tuning
    from loopfuse.cli import figures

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
        figures.write_eval_report(html, result, settings)
    if as_json:
        print_json(result.to_json())
    else:
        figures.print_evaluation(result, None if show_all else _LISTED)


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
    # The settings may be written over those that they started from, which ``_save`` backs up.
    check_outputs({"--output": output, "--html": html}, [*files, labels])
    check_outputs({"--html": html}, [config])

    from loopfuse import tuning
    from loopfuse.cli import figures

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
    written = _save(result.config, output) if output else "Nothing was written: give -o FILE."
    if html:
        figures.write_tune_report(html, result, jobs)
    if as_json:
        print_json(result.to_json())
    else:
        figures.print_tuning(result)
    notify(written)


def _save(config: Config, path: Path) -> str:
    """Save the settings, after backing up a different file of that name."""
    with tempfile.TemporaryDirectory() as folder:
        config.save(new := Path(folder, "new.toml"))
        kept = ""
        if path.is_file() and path.read_bytes() not in (b"", new.read_bytes()):
            names = (path.with_name(f"{path.name}.{n}.bak") for n in itertools.count(1))
            backup = shutil.copy2(path, next(name for name in names if not name.exists()))
            kept = f" What it held before is now in {backup}."
        shutil.copyfile(new, path)
    return f"Wrote {path}.{kept}"
