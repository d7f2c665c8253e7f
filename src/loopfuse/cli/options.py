"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from loopfuse.config import PRESETS, Config
from loopfuse.errors import ConfigError

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Transcripts: JSON or JSONL files (gzip too), folders, or - for standard input.",
        show_default=False,
    ),
]
Preset = Annotated[
    str | None, typer.Option("--preset", metavar="NAME", help=f"Settings: {' or '.join(PRESETS)}.")
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="Settings from a TOML file.")
]
Format = Annotated[
    str | None,
    typer.Option("--format", metavar="NAME", help="Read this format, instead of detecting it."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Jobs = Annotated[int, typer.Option("--jobs", "-j", metavar="N", help="Use this many processes.")]
Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write a report, as one page.")
]


def load_config(preset: str | None, path: Path | None) -> Config:
    if path is None:
        return Config.preset("default" if preset is None else preset)
    if preset is not None:
        raise ConfigError(f'give --preset or --config; the file can say preset = "{preset}"')
    return Config.load(path)
