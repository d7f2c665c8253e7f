"""Replay recorded runs through the detector."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, InputError
from loopfuse.keeping.spending import Spending
from loopfuse.messages import printable
from loopfuse.transcripts import Prompt, Run, read_runs
from loopfuse.verdict import Action, Kind, Verdict
from loopfuse.workers import map_runs


@dataclass(frozen=True, slots=True)
class Saving:
    """What was spent while a stop would have held: up to the next human turn, or the run's end."""

    steps: int = 0
    tokens: int = 0
    known_cost: float = 0.0
    """US dollars for the tokens that have a price."""
    unpriced_tokens: int = 0
    estimated: bool = False
    """The transcript lacks usage, so some tokens come from the length of its text."""

    @property
    def cost(self) -> float | None:
        """US dollars, or ``None`` if any token has no price."""
        return None if self.unpriced_tokens else self.known_cost

    def __add__(self, other: "Saving") -> "Saving":
        return Saving(
            self.steps + other.steps,
            self.tokens + other.tokens,
            self.known_cost + other.known_cost,
            self.unpriced_tokens + other.unpriced_tokens,
            self.estimated or other.estimated,
        )


@dataclass(frozen=True, slots=True)
class Scanned:
    """A run, and what the detector would have said. A recorded agent ignores every nudge."""

    run: Run
    verdicts: tuple[Verdict, ...]
    """One for each step. While a stop holds, that same stop."""
    saved: Saving = Saving()

    @property
    def nudge_step(self) -> int | None:
        return self._first(Action.NUDGE)

    @property
    def stop_step(self) -> int | None:
        return self._first(Action.STOP)

    @property
    def verdict(self) -> Verdict:
        """The first stop, or else the first nudge, or else a plain continue."""
        step = self.stop_step or self.nudge_step
        return self.verdicts[step - 1] if step else Verdict()

    @property
    def kind(self) -> Kind | None:
        return self.verdict.kind

    def is_held(self, step: int) -> bool:
        """Whether an earlier stop would have kept this step, counted from 1, from happening."""
        verdict = self.verdicts[step - 1]
        return verdict.action is Action.STOP and step > 1 and verdict == self.verdicts[step - 2]

    def _first(self, action: Action) -> int | None:
        return next((n for n, each in enumerate(self.verdicts, 1) if each.action is action), None)


def scan(
    paths: Iterable[str | Path],
    config: Config | None = None,
    *,
    format: str | None = None,
    jobs: int = 1,
) -> Iterator[Scanned | InputError]:
    """Replay the runs of files, folders or ``-``, in order. Errors are yielded, not raised."""
    return scan_runs(read_runs(paths, format=format, labels=False), config, jobs=jobs)


def scan_runs(
    runs: Iterable[Run | InputError], config: Config | None = None, *, jobs: int = 1
) -> Iterator[Scanned | InputError]:
    """``scan``, for runs that the caller reads."""
    for done in map_runs(_judge, runs, config, jobs=jobs):
        yield done if isinstance(done, InputError) else Scanned(done[0], *done[1])


def replay(detector: Detector, run: Run) -> Scanned:
    """Judge one run in a session of its own. Give the detector ``clock=None``."""
    return Scanned(run, *_judge(detector, run))


def _judge(detector: Detector, run: Run) -> tuple[tuple[Verdict, ...], Saving]:
    session = detector.session()  # Not under the run's id, which another run may have too.
    verdicts: list[Verdict] = []
    saved = Saving()
    stopped: Spending | None = None  # What had been spent by the last step, while a stop holds.
    try:
        for event in run.events:
            if isinstance(event, Prompt):
                if session.hear(event.text, event.time, event.speaker):
                    stopped = None
                continue
            verdicts.append(session.observe(event))
            if stopped is not None:
                before, stopped = stopped, session.usage
                saved += Saving(
                    1,
                    stopped.tokens - before.tokens,
                    stopped.known_cost - before.known_cost,
                    stopped.unpriced_tokens - before.unpriced_tokens,
                    event.usage is None or event.usage.estimated,
                )
            elif verdicts[-1].action is Action.STOP:
                stopped = session.usage
    except ConfigError as error:
        raise ConfigError(f"run {run.id[:200]}: {error}") from None
    finally:
        session.close()
    return tuple(verdicts), saved


# A spreadsheet runs what looks like a formula (also after a semicolon, which splits cells in many
# locales), and rewrites a number that has leading zeros or many digits.
_LIVE_CELL = re.compile(r"(?:^|(?<=;))(?=\"?[-+=@－＋＝＠])|^(?=0\d+$|\d{12,}$)")


def id_cell(run_id: str) -> str:
    """A run's id as a safe CSV cell. A cell and an id match if this makes the same of both."""
    parts = (part.lstrip("' ") for part in printable(run_id).rstrip().split(";"))
    return _LIVE_CELL.sub("'", ";".join(parts))
