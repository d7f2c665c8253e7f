"""Totals over any number of runs, and the most wasteful of them, in bounded memory."""

import heapq
from collections import Counter
from dataclasses import dataclass

from loopfuse._detection.text import excerpt
from loopfuse._values import printable
from loopfuse.report.detail import RunDetail, run_detail
from loopfuse.scan import Saving, Scanned
from loopfuse.verdict import Kind

#: Runs that a page shows.
PAGE_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    steps: int
    nudge_step: int | None
    stop_step: int | None
    kind: Kind | None
    saved: Saving
    detail: RunDetail | None
    mistake: str


class Summary:
    """Keeps the ``most`` flagged runs with the most tokens after a stop, or all for ``None``."""

    def __init__(self, most: int | None = PAGE_ROWS, *, details: bool = True) -> None:
        self.runs = self.steps = self.listed = self.stopped = self.unreadable = 0
        self.kinds: Counter[Kind] = Counter()
        self.saved = Saving()
        self._most = most
        self._stories = details
        self._heap: list[tuple[tuple[int, ...], Row]] = []

    @property
    def flagged(self) -> int:
        return self.kinds.total()

    @property
    def rows(self) -> list[Row]:
        """The most wasteful first."""
        return [row for _, row in sorted(self._heap, reverse=True)]

    def add(self, scanned: Scanned, mistake: str = "") -> None:
        """A run with a ``mistake``, such as "missed", is listed first, flagged or not."""
        steps, kind, saved = len(scanned.verdicts), scanned.kind, scanned.saved
        self.runs += 1
        self.steps += steps
        if not (kind or mistake):
            return
        nudge, stop = scanned.nudge_step, scanned.stop_step
        self.listed += 1
        self.kinds.update([kind] if kind else [])
        self.stopped += stop is not None
        self.saved += saved
        waste = (saved.tokens, saved.steps, stop is not None, steps - (nudge or steps))
        rank = (bool(mistake), *waste, -self.runs)
        if len(self._heap) == self._most:
            if rank < self._heap[0][0]:
                return
            heapq.heappop(self._heap)
        detail = run_detail(scanned) if self._stories else None
        row = Row(shown_id(scanned.run.id), steps, nudge, stop, kind, saved, detail, mistake)
        heapq.heappush(self._heap, (rank, row))


def shown_id(run_id: str) -> str:
    return printable(excerpt(run_id, 300))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_tokens(saved: Saving) -> str:
    """Such as 950, 12.5k or, if estimated, ~3.1M."""
    tokens = saved.tokens
    size, unit = (1e6, "M") if tokens >= 999_950 else (1e3, "k")
    return "~" * saved.estimated + (f"{tokens / size:,.1f}{unit}" if tokens > 999 else str(tokens))


def format_cost(saved: Saving) -> str:
    """Empty where no price is known, and with a plus where only some are."""
    cost = saved.known_cost
    if not cost:
        return ""
    amount = f"${cost:,.2f}" if cost >= 0.1 else f"${cost:.4f}"
    return "~" * saved.estimated + amount + "+" * bool(saved.unpriced_tokens)


def format_saving(saved: Saving) -> str:
    steps, tokens = counted(saved.steps, "step"), f"{format_tokens(saved)} tokens"
    money = format_cost(saved)
    return f"{steps}, {tokens} and {money}" if money else f"{steps} and {tokens}"


def footnotes(saved: Saving) -> list[str]:
    notes = []
    if saved.estimated:
        notes.append("~ Estimated from the length of the text, where a transcript has no usage.")
    if saved.known_cost and saved.unpriced_tokens:
        notes.append("+ Leaves out the tokens of models whose name or price is unknown.")
    return notes
