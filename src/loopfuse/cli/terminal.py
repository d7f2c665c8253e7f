"""Printing. Nothing here reads markup, and text from a transcript goes through ``plain``."""

import json
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from loopfuse.messages import printable

T = TypeVar("T")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which here means that a loop was found.


console = _Console(markup=False, emoji=False, highlight=False)
errors = _Console(markup=False, emoji=False, highlight=False, stderr=True)


def plain(text: object, style: str = "") -> Text:
    """Untrusted text on one line, with no escape sequence or change of direction left in it."""
    return Text(printable(str(text)), style)


def complain(problem: object) -> None:
    """One line on standard error."""
    errors.print(plain(f"loopfuse: {problem}"), soft_wrap=True)


def print_json(value: object) -> None:
    """One line of JSON. It is all ASCII, and so safe in a terminal too."""
    print(json.dumps(value), flush=True)


def table(*columns: str | Column) -> Table:
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )


def progress(items: Iterable[T], doing: str, unit: str = "runs") -> Iterator[T]:
    """Pass items on, and count them on standard error if that is a terminal."""
    if not (errors.file.isatty() and errors.is_interactive):
        yield from items
        return
    display = Progress(
        SpinnerColumn(),
        TextColumn(f"{doing}: {{task.completed:,}} {unit}"),
        TimeElapsedColumn(),
        console=errors,
        auto_refresh=False,  # Its thread would be running when workers are forked.
        transient=True,
        redirect_stdout=False,
    )
    task, due = display.add_task(doing, total=None), 0.0
    try:
        for count, item in enumerate(items, 1):
            if time.monotonic() >= due:
                display.start()  # After the first item: building the model has its own display.
                display.update(task, completed=count, refresh=True)
                due = time.monotonic() + 0.1
            yield item
    finally:
        display.stop()
