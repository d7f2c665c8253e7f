"""How well given settings do on labelled runs."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from loopfuse.config import Config
from loopfuse.scan import Scanned, scan_runs
from loopfuse.scan.workers import or_raise
from loopfuse.transcripts import Format, Run
from loopfuse.tuning.dataset import Inputs, Progress, load
from loopfuse.tuning.figures import Figures, figures, hits_of, is_loop, looping_steps


@dataclass(frozen=True)
class Evaluation:
    """The verdicts on each run that has a label or succeeded, and what they add up to."""

    runs: tuple[Scanned, ...] = field(repr=False)
    notes: tuple[str, ...] = ()

    @cached_property
    def figures(self) -> Figures:
        return _figures(self.runs)

    @cached_property
    def by_kind(self) -> dict[str, Figures]:
        """Of the loops, by the kind in their label. Empty if no label has one."""
        loops = (each for each in self.runs if is_loop(each.run))
        return _grouped(loops, lambda run: run.label.kind if run.label else None)

    @cached_property
    def by_source(self) -> dict[str, Figures]:
        return _grouped(self.runs, lambda run: run.source)

    @property
    def steps_to_nudge(self) -> float | None:
        """The median from a loop's onset to its first nudge, leaving out nudges before it."""
        return _median_delay((each.run, each.nudge_step) for each in self.runs)

    @property
    def steps_to_stop(self) -> float | None:
        return _median_delay((each.run, each.stop_step) for each in self.runs)

    @property
    def misses(self) -> list[Scanned]:
        """Loops that were flagged too early, too late or never."""
        return [each for each in self.runs if "missed" in mistakes_of(each)]

    @property
    def false_alarms(self) -> list[Scanned]:
        return [each for each in self.runs if "false alarm" in mistakes_of(each)]

    @property
    def successes_stopped(self) -> list[Scanned]:
        return [each for each in self.runs if "success stopped" in mistakes_of(each)]

    def to_json(self) -> dict[str, Any]:
        return {
            "runs": len(self.runs),
            "figures": self.figures.to_json(),
            "by_kind": {name: each.to_json() for name, each in self.by_kind.items()},
            "by_source": {name: each.to_json() for name, each in self.by_source.items()},
            "median_steps_to_nudge": self.steps_to_nudge,
            "median_steps_to_stop": self.steps_to_stop,
            "misses": list(map(_row, self.misses)),
            "false_alarms": list(map(_row, self.false_alarms)),
            "successes_stopped": list(map(_row, self.successes_stopped)),
            "notes": list(self.notes),
        }


def evaluate(
    runs: Inputs,
    config: Config | None = None,
    *,
    labels: str | Path | None = None,
    assume_healthy: bool = False,
    format: str | Format | None = None,
    jobs: int = 1,
    progress: Progress = iter,
) -> Evaluation:
    """Replay transcripts, and compare the verdicts with their labels or with a CSV of labels."""
    data = load(runs, labels, format)
    data = (data.assuming_healthy() if assume_healthy else data).measurable()
    scanned = progress(or_raise(scan_runs(data.runs, config, jobs=jobs)))
    return Evaluation(tuple(scanned), data.notes)


def mistakes_of(scanned: Scanned) -> Iterator[str]:
    """The ways in which a run's verdicts disagree with its label and outcome."""
    hits = hits_of(scanned.run, scanned.nudge_step, scanned.stop_step)
    if hits.false_alarms:
        yield "false alarm"
    if is_loop(scanned.run) and not hits.caught:
        yield "missed"
    if hits.successes_stopped:
        yield "success stopped"


def _figures(runs: Iterable[Scanned]) -> Figures:
    return figures((each.run, each.nudge_step, each.stop_step) for each in runs)


def _grouped(runs: Iterable[Scanned], key: Callable[[Run], str | None]) -> dict[str, Figures]:
    groups = defaultdict(list)
    for each in runs:
        groups[key(each.run) or "unknown"].append(each)
    if list(groups) == ["unknown"]:
        return {}
    return {name: _figures(groups[name]) for name in sorted(groups)}


def _median_delay(flags: Iterable[tuple[Run, int | None]]) -> float | None:
    delays = [step - min(loop) for run, step in flags if step and (loop := looping_steps(run))]
    delays = [delay for delay in delays if delay >= -1]
    return statistics.median(delays) if delays else None


def _row(scanned: Scanned) -> dict[str, Any]:
    run, label = scanned.run, scanned.run.label
    return {
        "id": run.id,
        "source": run.source,
        "label": label and {"loop": label.loop, "kind": label.kind, "spans": label.spans},
        "nudge_step": scanned.nudge_step,
        "stop_step": scanned.stop_step,
        "kind": scanned.kind,
    }
