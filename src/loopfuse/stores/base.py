"""The terms in which sessions and stores deal. A store sees bytes and figures only."""

from typing import Literal, NamedTuple, Protocol

#: Of stored state and snapshots. It changes whenever older state could be misread.
FORMAT = 1


class Spent(NamedTuple):
    tokens: float = 0
    cost: float = 0.0

    def plus(self, other: "Spent") -> "Spent":
        return Spent(self.tokens + other.tokens, self.cost + other.cost)


class Window(NamedTuple):
    """One client's hour or day."""

    seconds: int
    number: int
    client: str


class Store(Protocol):
    url: str
    """Where the store is, as the ``limits`` library writes it. It may hold a password."""

    def spent(self, window: Window) -> Spent:
        """The total as last known, without I/O."""

    def spend(self, windows: list[Window], bill: Spent) -> None:
        """Add to the totals, without I/O."""


class Unreachable(Exception):
    """The store gave no answer in time. This never reaches the host."""


class Write(NamedTuple):
    head: str
    """The name of the state after this write."""
    fields: dict[str, bytes]
    whole: bool
    """These fields replace all that was there."""
    bill: Spent = Spent()


class Answer(NamedTuple):
    outcome: Literal["current", "behind", "other", "busy"]
    """``current``: the caller was up to date, and its write was made. ``behind``: ``fields`` are
    what has changed since. ``other``: they are everything, and empty if there is no session.
    ``busy``: it is another writer's turn."""
    head: str
    fields: dict[str, bytes]
