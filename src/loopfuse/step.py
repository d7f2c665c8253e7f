"""What an agent did and spent."""

import operator
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Self

import msgspec
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, NonNegativeInt, field_validator

_Amount = Annotated[float, Field(ge=0, le=1 << 40)]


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
    """The provider gave no figures, so these come from the length of the text. If they are
    zero, the session makes the estimate."""
    units: Mapping[str, _Amount] | None = None
    """Further counts as genai-prices names them, such as ``web_searches``."""
    cost: _Amount | None = None
    """US dollars, if the provider has reported them."""
    model: str | None = None
    """The model that the response names. It is used if the caller has named none."""
    provider: str | None = None
    base_url: str | None = None
    tier: str | None = None
    """A service tier or speed that has its own prices, such as ``priority``."""
    parts: tuple["Usage", ...] | None = None
    """If the counts are the sum of several requests, each of them, to be priced apart."""

    def __hash__(self) -> int:
        return hash((self.input_tokens, self.output_tokens))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Spending(msgspec.Struct, frozen=True, array_like=True):
    """Totals of tokens and money, which can be added and subtracted."""

    # Sessions store these fields by position.
    input_tokens: int = 0
    """Including cached tokens."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    known_cost: float = 0.0
    """US dollars for the tokens that have a price."""
    unpriced_tokens: int = 0
    estimated_tokens: int = 0
    by_model: Mapping[str, "Spending"] = {}
    """Tokens of no named model are under ``""``. A sum or a difference has no breakdown."""
    cache_write_1h_tokens: int = 0
    """The part of ``cache_write_tokens`` that is kept for an hour."""
    web_searches: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float | None:
        """US dollars, or ``None`` if any token has no price."""
        return None if self.unpriced_tokens else self.known_cost

    @property
    def estimated(self) -> bool:
        """Some of the tokens were estimated from the length of the text."""
        return self.estimated_tokens > 0

    def __add__(self, other: Self) -> Self:
        return self._combine(other, operator.add)

    def __sub__(self, other: Self) -> Self:
        return self._combine(other, operator.sub)

    def _combine(self, other: Self, operation: Callable[[Any, Any], Any]) -> Self:
        names = [name for name in self.__struct_fields__ if name != "by_model"]
        return type(self)(**{n: operation(getattr(self, n), getattr(other, n)) for n in names})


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
