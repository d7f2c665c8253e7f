"""The settings of loop detection itself: the ``[loops]`` and ``[tools.NAME]`` tables."""

import json
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from loopfuse.packaged import MODELS

THRESHOLDS_FILE = MODELS / "thresholds.json"
_TUNED: dict[str, float] = json.loads(THRESHOLDS_FILE.read_bytes())

Count = Annotated[int, Field(ge=2)]
Cosine = Annotated[float, Field(gt=0, le=1)]
_COUNTED_IN_THE_WINDOW = (
    "same_state_within",
    "same_arguments",
    "same_result",
    "max_failures",
    "nudge_calls_per_minute",
    "stop_calls_per_minute",
)


class Settings(BaseModel):
    """A table of settings: fixed once made, and a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Loops(Settings):
    """When going in circles leads to a nudge or a stop."""

    window: Annotated[int, Field(ge=8, le=256)] = 32
    """How many earlier steps each step is compared with."""
    nudge_at: PositiveFloat = _TUNED["nudge_at"]
    stop_at: PositiveFloat = _TUNED["stop_at"]
    drain: Annotated[float, Field(gt=0, lt=1)] = _TUNED["drain"]
    """Each step adds its chance of being redundant to the evidence, less this."""
    patience: PositiveInt = 2
    """Steps that an agent gets to recover between a nudge and a stop."""
    stop: bool = True
    """False: loops are nudged, never stopped."""
    max_wait_steps: PositiveInt = 40
    max_wait_seconds: PositiveFloat = 1800
    """A poll that shows no change for this many steps or seconds is dead."""
    drift: Literal["off", "nudge", "stop"] = "nudge"

    similar_replies: Count | None = None
    """Flag this many replies in a row at a cosine of ``similar_cosine`` or more."""
    similar_cosine: Cosine = 0.85
    same_state_within: Count | None = None
    """Flag an action and result that already occurred within this many steps."""
    same_arguments: Count | None = None
    """Flag the nth use of the same arguments."""
    same_result: Count | None = None
    """Flag the nth time that the same result comes back."""
    max_failures: PositiveInt | None = None
    """Flag one tool failing more often than this in a row."""
    nudge_calls_per_minute: Count | None = None
    stop_calls_per_minute: Count | None = None
    """Limits on the rate of any one tool. Parallel calls count once."""

    @model_validator(mode="after")
    def _nudge_comes_first(self) -> Self:
        if self.stop_at < self.nudge_at:
            raise ValueError(f"stop_at ({self.stop_at}) is below nudge_at ({self.nudge_at})")
        for name in _COUNTED_IN_THE_WINDOW:
            if (getattr(self, name) or 0) > self.window:
                raise ValueError(f"{name} is above window ({self.window}), so it can never be met")
        return self


class Tool(Settings):
    """What is special about one tool."""

    exempt: bool = False
    """Its calls are never evidence of a loop. Budgets still count them."""
    polling: bool = False
    """Calling it again and again is waiting, up to the ceilings on waiting."""
    max_repeats: Count | None = None
    """Nudge when it gives the same result to the same call this many times, and not before."""
    max_calls: PositiveInt | None = None
    """Budget of calls in one turn."""
    cooldown: PositiveFloat | None = None
    """When it is hammered, the tool guard rests it for this many seconds instead of stopping."""
