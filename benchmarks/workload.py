"""The steps that are measured, and how many of them."""

import pickle
import random
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import msgspec

from loopfuse import Config, Detector, Session, Step, ToolCall
from loopfuse._values import as_text
from loopfuse.embedding.cache import pull
from loopfuse.embedding.encoder import Encoder
from loopfuse.transcripts import Prompt, Run, to_messages

#: A stopped session's steps cost nothing, so nothing may stop one.
CONFIG = Config(loops={"stop": False}, budget={"steps": None, "cost_alert": None})
WINDOW = CONFIG.loops.window


@dataclass(frozen=True)
class Sizes:
    passes: int = 3
    cold: bool = True
    """Load the model anew for each pass, since its tokenizer remembers words."""
    sample: int = 3000
    """Steps, in whole runs, for the parts that do not replay all runs."""
    repetitions: int = 200
    """How many steps are timed in the parts that need a new session for each few steps."""
    windows: tuple[int, ...] = (8, 32, 128, 256)
    length: int = 100_000
    sessions: int = 10_000


QUICK = Sizes(1, cold=False, sample=200, repetitions=10, windows=(8, 32), length=1000, sessions=40)


class Pool:
    """Recorded steps as one endless cycle, for sessions of any length and number."""

    def __init__(self, runs: list[Run]) -> None:
        # Unpickled for each use, so that no two sessions share a string and so hide its memory.
        self._steps = [pickle.dumps(step) for run in runs for step in run.steps]
        self._goals = [goal_of(run) for run in runs for _ in run.steps]

    def __len__(self) -> int:
        return len(self._steps)

    def step(self, at: int) -> Step:
        """The step at this position. Its text carries the lap's number, so no cache has it."""
        lap, index = divmod(at, len(self))
        step = pickle.loads(self._steps[index])
        calls = [
            ToolCall(
                name=call.name,
                arguments=call.arguments,
                result=call.result and f"{as_text(call.result)} {lap}",
                id=f"call_{at}_{n}",
                error=call.error,
            )
            for n, call in enumerate(step.calls)
        ]
        changes = {"text": step.text and f"{step.text} {lap}", "calls": calls}
        return step.model_copy(update=changes | {"id": f"step_{at}", "time": None})

    def steps(self, start: int, count: int) -> list[Step]:
        return [self.step(at) for at in range(start, start + count)]

    def session(self, detector: Detector, start: int, steps: int = 0, goal: int = 0) -> Session:
        """A new session that has seen these steps. Its goal is the next step's, or ``goal``'s."""
        session = detector.session(goal=self._goals[(goal or start + steps) % len(self)])
        for at in range(start, start + steps):
            session.observe(self.step(at))
        return session


@dataclass
class Workload:
    runs: list[Run]
    sizes: Sizes

    @cached_property
    def sample(self) -> list[Run]:
        return sample_of(self.runs, self.sizes.sample)

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.sample)

    def cold_detector(self, store: str | None = None) -> Detector:
        """A detector with empty caches, for one pass over distinct runs."""
        embedder = Encoder(pull()) if self.sizes.cold else None
        return Detector(CONFIG, clock=None, store=store, embedder=embedder)


def new_detector(config: Config = CONFIG, **options) -> Detector:
    """A detector with no cache of vectors, which would make replayed steps look too fast."""
    with mock.patch("loopfuse._detection.semantic._CACHED_VECTORS", 0):
        return Detector(config, clock=None, **options)


def sample_of(runs: list[Run], steps: int) -> list[Run]:
    """A seeded sample of whole runs, with at least this many steps if there are enough."""
    chosen = []
    for run in random.Random(0).sample(runs, len(runs)):
        if steps > 0:
            chosen.append(run)
            steps -= len(run.steps)
    return chosen


def goal_of(run: Run) -> str:
    return next((event.text for event in run.events if isinstance(event, Prompt)), "")


def write_runs(runs: Iterable[Run], path: Path) -> Path:
    with path.open("wb") as file:
        for number, run in enumerate(runs):
            line = {"id": f"run-{number}", "messages": to_messages(run.events)}
            file.write(msgspec.json.encode(line) + b"\n")
    return path
