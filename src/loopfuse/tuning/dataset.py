"""The runs that eval and tune work on, with their labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loopfuse.errors import InputError
from loopfuse.scan.label_sheet import id_cell
from loopfuse.scan.workers import or_raise
from loopfuse.transcripts import Format, Label, Run, read_runs
from loopfuse.tuning.labels import list_some, read_labels

#: Files, folders or ``-``, and runs that are read already.
Inputs = str | Path | Iterable[str | Path | Run]
#: Wraps the slow pass over the runs, as ``tqdm`` does.
Progress = Callable[[Iterable[Any]], Iterable[Any]]


@dataclass(frozen=True, slots=True)
class Dataset:
    runs: list[Run]
    notes: tuple[str, ...] = ()
    """What the user should know about the data."""

    def assuming_healthy(self) -> "Dataset":
        """With unlabelled runs as healthy: the successes among them, if outcomes are recorded."""
        graded = any(run.outcome == "success" for run in self.runs)
        good = ("success",) if graded else (None, "unknown")
        runs = [
            replace(run, label=Label(False)) if run.label is None and run.outcome in good else run
            for run in self.runs
        ]
        count = sum(new is not old for new, old in zip(runs, self.runs, strict=True))
        note = f"Unlabelled {'successes' if graded else 'runs'} taken as healthy: {count:,}."
        return Dataset(runs, (*self.notes, note))

    def measurable(self) -> "Dataset":
        """Without the runs that count in no figure."""
        runs = [run for run in self.runs if run.label or run.outcome == "success"]
        if not runs:
            raise InputError(
                "no run has a label or is marked a success; give labels with --labels FILE.csv, "
                "or use --assume-healthy if all runs are good"
            )
        left = len(self.runs) - len(runs)
        note = f"Runs left out, since they have no label and are no success: {left:,}."
        return Dataset(runs, (*self.notes, note) if left else self.notes)


def load(inputs: Inputs, labels: str | Path | None, format: str | Format | None) -> Dataset:
    """Read everything, or raise: figures on part of the data would pass for the whole."""
    sheet = None if labels is None else read_labels(labels)
    given = [inputs] if isinstance(inputs, str | Path) else list(inputs)
    runs = [item for item in given if isinstance(item, Run)]
    # The paths are read together, so that what several of them hold counts once.
    runs += or_raise(read_runs([p for p in given if not isinstance(p, Run)], format=format))
    if not runs:
        raise InputError("there are no runs")
    cells = [id_cell(run.id) for run in runs]
    notes = []
    if repeats := len(cells) - len(set(cells)):
        notes.append(f"Runs with the id of an earlier one, which count all the same: {repeats:,}.")
    if sheet is None:
        return Dataset(runs, tuple(notes))
    unknown = sorted(sheet.keys() - cells)
    if len(unknown) == len(sheet):
        raise InputError(
            f"{labels}: no id in it ({list_some(unknown)}) is a run's ({list_some(cells)})"
        )
    if unknown:
        notes.append(f"Labels ignored, since no run has their id: {list_some(unknown)}.")
    overruled = []
    for index, (run, cell) in enumerate(zip(runs, cells, strict=True)):
        # A label that agrees keeps the transcript's kind and spans.
        if cell in sheet and not (run.label and run.label.loop == sheet[cell]):
            overruled += [cell] if run.label else []
            runs[index] = replace(run, label=Label(sheet[cell]))
    if overruled:
        notes.append(f"The label file overrules the transcript's label of {list_some(overruled)}.")
    return Dataset(runs, tuple(notes))
