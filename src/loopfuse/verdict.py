"""What the detector concluded: its output."""

from enum import StrEnum

from pydantic import BaseModel, ConfigDict

from loopfuse.errors import LoopfuseError

#: The prefix of every message to a model, by which it is recognised when it returns in a history.
MARK = "[loopfuse]"


class Action(StrEnum):
    CONTINUE = "continue"
    NUDGE = "nudge"
    STOP = "stop"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]


_SEVERITY = {action: rank for rank, action in enumerate(Action)}


class Kind(StrEnum):
    REPEAT = "repeat"
    CYCLE = "cycle"
    REWORDED = "reworded"
    ERROR_STREAK = "error_streak"
    CHATTER = "chatter"
    CHANT = "chant"
    STALLED_POLL = "stalled_poll"
    DRIFT = "drift"
    BUDGET = "budget"
    CUSTOM = "custom"


class Match(BaseModel):
    """An earlier step that the judged one resembles."""

    model_config = ConfigDict(frozen=True)

    step: int
    same_action: bool = False
    same_result: bool = False
    action_overlap: float = 0.0
    """How much wording the two actions share, from 0 to 1."""
    result_overlap: float = 0.0
    cosine: float | None = None
    """The true cosine of what was embedded of the two steps, where both were embedded."""


class Verdict(BaseModel):
    """What to do after a step, and why."""

    model_config = ConfigDict(frozen=True)

    action: Action = Action.CONTINUE
    kind: Kind | None = None
    reason: str = ""
    """One sentence for a person. It holds tool names and figures, never transcript text."""
    message: str = ""
    """What to tell the model (nudge) or the end user (stop)."""
    evidence: tuple[Match, ...] = ()
    step: int = 0
    """The step judged, counted from 1 over the whole session."""
    score: float = 0.0
    """The loop evidence built up so far, on the scale of ``nudge_at`` and ``stop_at``."""
    signals: dict[str, float] = {}
    """What each layer measured on this step."""
    enforced: bool = True
    """False in watch-only mode: report this verdict, but do not act on it."""
    degraded: bool = False
    """The embedder or the store failed, so this verdict rests on the rest."""


class LoopDetected(LoopfuseError):
    """Ends a run that got a stop verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        return self.verdict.reason
