"""The user's limits on false alarms and false stops."""

import re
import unicodedata
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Self

from loopfuse.errors import ConfigError
from loopfuse.tuning.figures import Figures

_RATE = re.compile(r"(\d{1,9}(?:\.\d{0,20})?|\.\d{1,20}) ?(%?)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Tolerance:
    """The highest rate of each figure. The order is their priority."""

    healthy_stopped: float = 0.0
    false_alarms: float = 0.015
    successes_stopped: float = 0.015

    @classmethod
    def of(cls, max_false_alarms: float | str | None, max_false_stops: float | str | None) -> Self:
        rates = {}
        if max_false_alarms is not None:
            rates["false_alarms"] = read_rate(max_false_alarms, "false alarms")
        if max_false_stops is not None:
            stops = read_rate(max_false_stops, "false stops")
            rates |= {"healthy_stopped": stops, "successes_stopped": stops}
        return cls(**rates)

    def exceeded_by(self, figures: Figures) -> list[str]:
        limits = asdict(self).items()
        return [name for name, limit in limits if getattr(figures, name).exceeds(limit)]


def read_rate(given: float | str, what: str) -> float:
    """0.015 or "1.5%". A bare 1 or 0.5 may well mean a percentage, so it is refused."""
    text = f"{given:.12f}".rstrip("0").rstrip(".") if isinstance(given, float) else str(given)
    match = _RATE.fullmatch(unicodedata.normalize("NFKC", text).strip().replace(",", "."))
    if not match or (number := Decimal(match[1])) > 100:
        raise ConfigError(
            f"the budget of {what} must be a share like 0.015 or 1.5%, not {text[:40]!r}"
        )
    if match[2]:
        return float(number / 100)
    if number >= Decimal("0.5"):
        other = f", or {number * 100:.0f}% if you mean that" if number <= 1 else ""
        raise ConfigError(f"the budget of {what} is ambiguous: for {text}, write {number}%{other}")
    return float(number)


def percent(rate: float) -> str:
    return f"{rate * 100:g}%"
