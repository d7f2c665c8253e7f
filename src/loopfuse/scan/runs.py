"""Put each recorded run through a session, and collect its verdicts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import asdict

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, InputError
from loopfuse.scan.workers import map_runs
from loopfuse.step import Spending
from loopfuse.transcripts import Format, Prompt, Run, read_runs
from loopfuse.verdict import Action, Kind, Verdict


class Saving(Spending, frozen=True):
    """What was spent while a stop would have held: up to the next human turn, or the run's end."""

    steps: int = 0


@dataclass(frozen=True, slots=True)
class Scanned:
    """A run, and what the detector would have said. A recorded agent ignores every nudge."""

    run: Run
    verdicts: tuple[Verdict, ...]
    """One for each step. A stop is repeated for as long as it holds."""
    saved: Saving = field(default_factory=Saving)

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
    format: str | Format | None = None,
    jobs: int = 1,
) -> Iterator[Scanned | InputError]:
    """Replay the runs of files, folders or ``-``, in order. Errors are yielded, not raised."""
    return scan_runs(read_runs(paths, format=format, labels=False), config, jobs=jobs)


def scan_runs(
    runs: Iterable[Run | InputError], config: Config | None = None, *, jobs: int = 1
) -> Iterator[Scanned | InputError]:
    """``scan``, for runs that the caller reads."""
    for done in map_runs(_verdicts, runs, config, jobs=jobs):
        yield done if isinstance(done, InputError) else Scanned(done[0], *done[1])


def replay(detector: Detector, run: Run) -> Scanned:
    """Judge one run in a session of its own. Give the detector ``clock=None``."""
    return Scanned(run, *_verdicts(detector, run))


def _verdicts(detector: Detector, run: Run) -> tuple[tuple[Verdict, ...], Saving]:
    session = detector.session()  # It gets a fresh id, since two runs may share theirs.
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
                saved += Saving(**asdict(stopped - before), steps=1)
            elif verdicts[-1].action is Action.STOP:
                stopped = session.usage
    except ConfigError as error:
        raise ConfigError(f"run {run.id[:200]}: {error}") from None
    finally:
        session.close()
    return tuple(verdicts), saved
