"""The store protocol. A store holds bytes and totals, and knows nothing of what they mean."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

#: The name of the small field that holds a session's spending and its place in a fed history.
TOTALS = "ledger"

#: Tokens, and their cost in US dollars.
Totals = tuple[float, float]


class Period(NamedTuple):
    """One client's hour or day. Its totals are needed for twice ``seconds``."""

    seconds: int
    number: int
    client: str


class Record(NamedTuple):
    """A stored session. One that does not exist has the version ``""`` and no fields."""

    version: str
    fields: Mapping[str, bytes]
    totals: Sequence[Totals] = ()
    """Of each period that was asked for."""
    partial: bool = False
    """``fields`` holds only those that were written after the reader's version."""


class Change(NamedTuple):
    """One write to a session."""

    expected: str
    """The version that it builds on."""
    version: str
    fields: Mapping[str, bytes]
    replace: bool
    """True: drop all other fields. False: keep them."""
    ttl: float
    """Seconds for which the session must be kept."""
    window_ttl: float
    """After this long, a store may drop all fields but ``TOTALS``, under a version of its own."""
    periods: Sequence[Period] = ()
    spent: Totals = (0, 0.0)
    """To add to each period, if the write is made."""


@runtime_checkable
class Store(Protocol):
    """Its methods are called from many threads. Any exception is taken for an outage."""

    def read(self, session_id: str, version: str, periods: Sequence[Period]) -> Record:
        """The session and the periods' totals. The reader has ``version`` already."""

    def write(self, session_id: str, change: Change) -> bool:
        """Compare and swap: make the whole change if the version is the expected one, or none."""

    def spend(self, period: Period, spent: Totals) -> None:
        """Add to a period's totals after an outage. A negative amount corrects an earlier one."""
