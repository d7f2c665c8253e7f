"""What a transcript holds, whatever its format."""

from dataclasses import dataclass, field

from loopfuse.step import Step


@dataclass(frozen=True, slots=True)
class Prompt:
    """A user message that is no tool result. The session decides whether a person wrote it."""

    text: str
    time: float | None = None
    speaker: str | None = None


Event = Step | Prompt


@dataclass(frozen=True, slots=True)
class Label:
    """Whether a run loops and, if known, how and in which steps (from 1, both ends included)."""

    loop: bool
    kind: str | None = None
    spans: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Run:
    """One conversation. Detection reads ``events`` only; the rest is for scoring."""

    id: str
    events: list[Event] = field(default_factory=list)
    label: Label | None = None
    outcome: str | None = None
    source: str | None = None
    task_id: str | None = None

    @property
    def steps(self) -> list[Step]:
        return [event for event in self.events if isinstance(event, Step)]
