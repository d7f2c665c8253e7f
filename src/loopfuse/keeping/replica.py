"""One worker's copy of a session that lives in Redis.

An operation runs on the copy, and its changes are written if no other worker wrote first; otherwise
it runs again on what that worker left. While Redis is away the copy goes on alone, and what it
counted is added to the stored session afterwards.
"""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from loopfuse.errors import InputError
from loopfuse.keeping.budgets import Budgets
from loopfuse.keeping.keeper import Keeper
from loopfuse.keeping.state import LEDGER, Ledger, State, Tally, dump_ledger, load_ledger
from loopfuse.stores.base import Answer, Spent, Unreachable, Write
from loopfuse.stores.redis import RedisStore

log = logging.getLogger("loopfuse")
T = TypeVar("T")

#: After meeting another worker's changes, this many operations look before they work.
_WARY = 16
#: A head that no session has, so that the store answers with everything.
_UNKNOWN = "0:"
_BLANK = dump_ledger(Ledger())


@dataclass(slots=True)
class Link:
    """What the replicas of one detector share."""

    store: RedisStore
    idle: float
    waiting: dict["Replica", None] = field(default_factory=dict)
    """Those with unsent changes, oldest first."""


class Replica(Keeper):
    __slots__ = (
        "_base",
        "_deadline",
        "_doubt",
        "_head",
        "_id",
        "_link",
        "_unsent_by",
        "_wary",
        "_writer",
    )

    def __init__(self, budgets: Budgets, link: Link, session_id: str) -> None:
        super().__init__(budgets)
        self._link = link
        self._id = session_id
        self._head = ""
        self._base = _BLANK
        """The stored ledger at ``_head``."""
        self._wary = 1
        self._doubt: tuple[str, bytes] | None = None
        """The head and ledger of a write that got no answer, and may have been made."""
        self._unsent_by: int | None = None
        """The process whose changes are unsent."""
        self._deadline, self._writer = 0.0, ""
        """Of the operation under way: when to stop asking, and its name among writers."""

    def run(self, operation: Callable[[State], T]) -> tuple[T, bool]:
        results: list[T] = []
        with self._guard.lock:
            self._begin(time.monotonic() + 2 * self._link.store.timeout)
            try:
                self._run_shared(operation, results)
            except Unreachable:
                if not results:
                    self._forget_if_forked()
                    results.append(operation(self._state))
                self._pay()
                if self._doubt or dump_ledger(self._state.ledger) != self._base:
                    self._unsent_by = os.getpid()
                    self._link.waiting[self] = None
                return results[0], True
        if self._link.waiting:
            self._help_others()
        return results[0], False

    def _run_shared(self, operation: Callable[[State], T], results: list[T]) -> None:
        """Leaves a result in ``results`` whenever the operation's changes are in the state."""
        self._send_unsent()
        # A client's other sessions spend too, so its totals are always read first.
        fresh = bool(self._wary or self._budgets.windows(self._state.ledger))
        if fresh:
            self._wary = max(self._wary - 1, 0)
            self._catch_up(self._sync(None))
        first = True
        while True:
            if not results:
                started = time.monotonic()
                results.append(operation(self._state))
                if first:  # Judging a long history is no fault of the store's.
                    self._deadline += time.monotonic() - started
            write = self._changes()
            if (write is None and fresh) or (answer := self._sync(write)).outcome == "current":
                return
            result, fresh, first = results.pop(), True, False
            if not self._catch_up(answer):
                results.append(result)

    def _catch_up(self, answer: Answer) -> bool:
        client = self._state.ledger.client
        changed = self._take(answer)
        if self._state.ledger.client != client and self._budgets.windows(self._state.ledger):
            self._take(self._sync(None))  # Only now do we know whose totals to ask for.
        return changed

    def _changes(self) -> Write | None:
        state = self._state
        fields = state.changes()
        if state.rewrite:
            fields = state.dump()
        elif len(fields) == 1 and fields[LEDGER] == self._base:
            return None
        number = self._head.partition(":")[0]
        head = f"{int(number) + 1 if number.isdigit() else 1}:{self._writer}"
        return Write(head, fields, state.rewrite, state.bill or Spent())

    def _begin(self, deadline: float) -> None:
        self._deadline, self._writer = deadline, os.urandom(6).hex()

    def _sync(self, write: Write | None, head: str | None = None) -> Answer:
        link, state = self._link, self._state
        windows = self._budgets.windows(state.ledger)
        while True:
            if link.store.resting or time.monotonic() > self._deadline:
                raise Unreachable
            try:
                answer = link.store.sync(self._id, head or self._head, write, windows, link.idle)
            except Unreachable:
                if write:
                    self._doubt = write.head, write.fields[LEDGER]
                raise
            if answer.outcome != "busy":
                break
            time.sleep(0.001)
        if write and answer.outcome == "current":
            self._head, self._base = write.head, write.fields[LEDGER]
            state.rewrite, state.bill = False, None
        return answer

    def _take(self, answer: Answer) -> bool:
        """Take over what the store holds. False if it has nothing new, and the copy stands."""
        if answer.outcome == "current":
            return False
        self._head = answer.head
        try:
            if answer.head:
                state = self._state if answer.outcome == "behind" else State()
                self._state = state.apply(answer.fields)
                self._base, self._wary = answer.fields[LEDGER], _WARY
                return True
        except InputError as error:
            log.warning("Session %.200r in Redis is replaced by this worker's: %s", self._id, error)
            self._state.drop_trail()
        self._base, self._state.rewrite = _BLANK, True
        return False

    def _send_unsent(self) -> None:
        self._forget_if_forked()
        if self._unsent_by is None:
            return
        # Reading first shows that the server answers, and what became of a doubtful write.
        head, base = self._doubt or (self._head, self._base)
        if self._sync(None, head).outcome != "other":
            self._head, self._base = head, base
        self._doubt = None
        while True:
            self._state.rewrite = True
            answer = self._sync(self._changes())
            if answer.outcome == "current":
                break
            mine, base = self._state, self._base
            if self._take(answer):
                self._state = _merged(mine, self._state, load_ledger(base))
        self._unsent_by = None
        self._link.waiting.pop(self, None)

    def _forget_if_forked(self) -> None:
        """What was unsent at a fork is the parent's to send."""
        if self._unsent_by is not None and self._unsent_by != os.getpid():
            self._state.ledger = load_ledger(self._base)
            self._unsent_by = self._doubt = None
            self._link.waiting.pop(self, None)
            self._shed()

    def _help_others(self) -> None:
        """Send for one session that may never be used again, so that its tokens are not lost."""
        with suppress(Unreachable, RuntimeError, StopIteration):  # Other threads do the same.
            other = next(iter(self._link.waiting))
            lock = other._guard.lock
            if lock.acquire(blocking=False):
                try:
                    other._begin(self._deadline)
                    other._send_unsent()
                finally:
                    lock.release()

    def _shed(self) -> None:
        super()._shed()
        if self._unsent_by is None:
            self._head, self._wary = _UNKNOWN, 1


def _merged(mine: State, theirs: State, base: Ledger) -> State:
    """Join two copies that went on apart from ``base``. The window is that of the later turn."""
    kept, other = mine, theirs.ledger
    if mine.ledger.turn.number <= theirs.ledger.turn.number:
        kept, other = theirs, mine.ledger
    ledger = kept.ledger
    # Both read the same messages, so of what was fed the longer reading holds all.
    twice = max(min(ledger.feed.steps, other.feed.steps) - base.feed.steps, 0)
    ledger.feed = max(ledger.feed, other.feed, key=lambda feed: (feed.steps, _tokens(feed.spent)))
    steps = max(other.steps - base.steps - twice, 0)
    ledger.steps += steps
    for model, tally in other.spent.items():
        tally.add(base.spent.get(model, Tally()), -1)
        if tally.input + tally.output > 0:
            ledger.spent.setdefault(model, Tally()).add(tally)
    ledger.tokens = _tokens(ledger.spent) + _tokens(ledger.feed.spent)
    ledger.cost = sum(t.cost for t in (*ledger.spent.values(), *ledger.feed.spent.values()))
    if ledger.turn.number == other.turn.number:
        ledger.turn.steps += steps
        ledger.turn.stop = ledger.turn.stop or other.turn.stop
    ledger.client = other.client if ledger.client is None else ledger.client
    return kept


def _tokens(account: dict[str, Tally]) -> int:
    return sum(tally.input + tally.output for tally in account.values())
