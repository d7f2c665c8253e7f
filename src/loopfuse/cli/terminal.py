"""Terminal output. Rich's markup is off, and text from a transcript goes through ``plain``."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions
from rich.measure import Measurement
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from loopfuse._values import printable
from loopfuse._values.credentials import redacted

T = TypeVar("T")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which here means that a loop was found.


console = _Console(markup=False, emoji=False, highlight=False)
errors = _Console(markup=False, emoji=False, highlight=False, stderr=True)


def plain(text: object, style: str = "") -> Text:
    """Untrusted text on one line, with no credential, escape sequence or change of direction."""
    return Text(printable(redacted(str(text))), style)


class MiddleEllipsis:
    """A table cell of untrusted text. It is shortened in the middle, as ids differ at the end."""

    def __init__(self, text: str) -> None:
        self._text = printable(redacted(text))

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, cell_len(self._text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        text, room = self._text, options.max_width - 1
        if cell_len(text) > options.max_width:
            start = set_cell_size(text, room // 3).rstrip()
            text = f"{start}…{set_cell_size(text[::-1], room - cell_len(start)).rstrip()[::-1]}"
        yield Text(text)


def notify(text: str, style: str = "") -> None:
    """Print one line on standard error."""
    errors.print(plain(text, style), soft_wrap=True)


def complain(problem: object) -> None:
    notify(f"loopfuse: {problem}")


def print_notes(notes: Iterable[str], style: str) -> None:
    for note in notes:
        console.print(plain(note, style))


def print_json(value: object) -> None:
    """One line of JSON. It is all ASCII, and so safe in a terminal too."""
    print(json.dumps(value), flush=True)


def table(*columns: str | Column) -> Table:
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
    )


def right_aligned(*headers: str) -> list[Column]:
    return [Column(header, justify="right", no_wrap=True) for header in headers]


def _is_interactive() -> bool:
    return errors.file.isatty() and errors.is_interactive  # Rich alone would obey FORCE_COLOR.


def working(doing: str) -> AbstractContextManager[object]:
    """A spinner on standard error, if that is a terminal."""
    return errors.status(Text(doing)) if _is_interactive() else nullcontext()


def progress(items: Iterable[T], doing: str, *, show: bool = True) -> Iterator[T]:
    """Pass items on, and count them on standard error if that is a terminal."""
    if not (show and _is_interactive()):
        yield from items
        return
    display = Progress(
        SpinnerColumn(),
        TextColumn(f"{doing}: {{task.completed:,}} runs"),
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
