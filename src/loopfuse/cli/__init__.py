"""The ``loopfuse`` command."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from loopfuse.cli import demo, model, run, scan, tuning
from loopfuse.cli.terminal import complain
from loopfuse.errors import LoopfuseError


class _Commands(TyperGroup):
    """Turns errors into exit statuses. Typer would give 1, which is reserved for --fail-on."""

    def invoke(self, ctx: Any) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes once more as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(141) from None
        except LoopfuseError as error:
            complain(error)
            raise typer.Exit(2) from None
        except OSError as error:
            complain(f"{error.filename}: {error.strerror}" if error.filename else error)
            raise typer.Exit(2) from None
        return result


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
app.command()(demo.demo)
app.command()(scan.scan)
app.command("eval")(tuning.evaluate)
app.command()(tuning.tune)
app.command()(run.run)
app.add_typer(model.app, name="model")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"loopfuse {version('loopfuse')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Notice when an LLM agent is going in circles. Start with `loopfuse demo`."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every terminal can show every script.
    app()
