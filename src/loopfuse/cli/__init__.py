"""The ``loopfuse`` command."""

import sys

import typer

from loopfuse.errors import LoopfuseError

app = typer.Typer(
    help="Notice when an LLM agent is going in circles.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    try:
        app()
    except LoopfuseError as error:
        print(f"loopfuse: {error}", file=sys.stderr)
        sys.exit(2)
