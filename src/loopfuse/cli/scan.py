"""``loopfuse scan``: find the loops in recorded runs."""

import typer

from loopfuse.cli import options
from loopfuse.cli.terminal import complain, print_json, progress
from loopfuse.errors import InputError


def scan(
    files: options.Files,
    preset: options.Preset = None,
    config: options.ConfigFile = None,
    format: options.Format = None,
    as_json: options.Json = False,
    jobs: options.Jobs = 1,
) -> None:
    """Replay transcripts, and show where each run went in circles."""
    from loopfuse.scan import scan

    failed = False
    settings = options.load_config(preset, config)
    for item in progress(scan(files, settings, format=format, jobs=jobs), "Scanning"):
        if isinstance(item, InputError):
            complain(item)
            failed = True
            continue
        print_json(
            {
                "id": item.run.id,
                "steps": len(item.verdicts),
                "nudge_step": item.nudge_step,
                "stop_step": item.stop_step,
                "kind": item.kind,
            }
        )
    if failed:
        raise typer.Exit(2)
