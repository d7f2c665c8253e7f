"""What an agent did: the input of the detector."""

from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, FiniteFloat, NonNegativeInt, field_validator


class Usage(BaseModel):
    """The tokens of one model reply."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    input_tokens: NonNegativeInt = 0
    """All of the input, including what was read from or written to a cache."""
    output_tokens: NonNegativeInt = 0
    """All of the output, including reasoning."""
    cache_read_tokens: NonNegativeInt = 0
    cache_write_tokens: NonNegativeInt = 0
    estimated: bool = False
    """The provider gave no figures, so these come from the length of the text."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class ToolCall(BaseModel):
    """One use of a tool. Arguments and result may be any Python value."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    arguments: Any = None
    result: Any = None
    """``None`` means that no result has come; an empty result is ``""``."""
    id: str | None = None
    error: bool | str | None = None
    """Whether the call failed, or the failure's text. ``None`` leaves it to the result's look."""


class Step(BaseModel):
    """One model reply, with the calls that it made and their results."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    text: str = ""
    """What the model said, and its reasoning where that is visible."""
    calls: list[ToolCall] = []
    id: str | None = None
    """A step that is reported twice under one id counts once."""
    time: FiniteFloat | None = None
    """Seconds since the epoch. A datetime works too, and is UTC unless it says otherwise."""
    usage: Usage | None = None
    model: str | None = None
    speaker: str | None = None
    """Which agent replied, where several share a session."""

    @field_validator("text", mode="before")
    @classmethod
    def _no_text_is_empty(cls, text: object) -> object:
        return "" if text is None else text

    @field_validator("time", mode="before")
    @classmethod
    def _to_seconds(cls, time: object) -> object:
        if isinstance(time, datetime):
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        return time
