"""One worker's copy of a session that lives in a store, under optimistic concurrency control.

An operation runs on the copy, and its changes are written if no other worker wrote first; otherwise
it runs again on what that worker left. While the store is down the copy goes on alone, and what it
counted is merged into the stored session afterwards.
"""

import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field

from loopfuse._session.budgets import Budgets
from loopfuse._session.local import LocalCopy
from loopfuse._session.spending import share_of
from loopfuse._session.state import SessionTotals, State, decode_totals, encode
from loopfuse.errors import InputError
from loopfuse.step import Spending
from loopfuse.stores import Change, Record
from loopfuse.stores.base import TOTALS
from loopfuse.stores.breaker import Unreachable
from loopfuse.stores.client import StoreClient

log = logging.getLogger("loopfuse")

#: After meeting another worker's changes, read from the store before each of this many operations.
_READS_AFTER_CONFLICT = 16
#: A version that no session has, so that a read returns all fields.
_UNKNOWN = "0:"
#: One read and one write.
_USUAL_EXCHANGES = 2
#: Sessions with changes from an outage that are sent even if they are never used again.
_MOST_UNSENT = 50_000
_BLANK = encode(SessionTotals())
_ByModel = dict[str, Spending]


@dataclass(slots=True)
class Replicas:
    """What the replicas of one detector share."""

    store: StoreClient
    window_ttl: float
    ttl: float
    unsent: dict[str, "Replica"] = field(default_factory=dict)
    """Those with changes from an outage, by session id, oldest first."""

    def open(self, budgets: Budgets, session_id: str) -> "Replica":
        """A session that was closed during an outage goes on from that, not from the store."""
        return self.unsent.get(session_id) or Replica(budgets, self, session_id)


class Replica(LocalCopy):
    __slots__ = (
        *(
            "_all",
            "_base",
            "_deadline",
            "_exchanges",
            "_has_read",
            "_id",
            "_loaded_at",
            "_reads_due",
        ),
        *("_unconfirmed", "_unsent_by", "_version", "_writer"),
    )

    def __init__(self, budgets: Budgets, replicas: Replicas, session_id: str) -> None:
        super().__init__(budgets)
        self._all, self._id = replicas, session_id
        self._version = ""
        self._base = _BLANK
        """The stored totals at ``_version``."""
        self._reads_due = 1
        self._unconfirmed: Change | None = None
        """A write that got no answer, and may have been made."""
        self._unsent_by: int | None = None
        """The id of the process that has changes from an outage."""

    def load(self) -> None:
        super().load()
        self._begin(time.monotonic() + 2 * self._all.store.timeout)
        # A client's other sessions spend too, so its totals are always read first.
        self._has_read = bool(self._reads_due or self._budgets.periods(self.state.totals))
        self.offline = False
        try:
            self._send_unsent()
            if self._has_read:
                self._reads_due = max(self._reads_due - 1, 0)
                self._catch_up(self._version)
        except Unreachable:
            self.offline = True
        self._loaded_at: float | None = time.monotonic()

    def save(self) -> bool:
        if self._loaded_at is not None:  # The time of the first run does not count as the store's.
            self._deadline += time.monotonic() - self._loaded_at
            self._loaded_at = None
        try:
            while not self.offline:
                change = self._change()
                if self._write(change) if change else self._has_read:
                    return True
                self._has_read = True
                # A copy that the operation has changed cannot take a partial update.
                if self._catch_up(_UNKNOWN if change else self._version):
                    return False
        except Unreachable:
            self.offline = True
        super().save()
        if self._unconfirmed or encode(self.state.totals) != self._base:
            self._unsent_by = os.getpid()
            if len(self._all.unsent) < _MOST_UNSENT:
                self._all.unsent[self._id] = self
        else:
            self._mark_sent()
        return True

    def flush(self) -> None:
        """Send for one other session, which may never be used again, so its tokens are not lost."""
        if self.offline or not self._all.unsent:
            return
        with suppress(Unreachable, RuntimeError, StopIteration):  # Other threads do the same.
            other = next(iter(self._all.unsent.values()))
            lock = other.guard.lock
            if lock.acquire(blocking=False):
                try:
                    other._begin(self._deadline)
                    other._send_unsent()
                finally:
                    lock.release()

    def _begin(self, deadline: float) -> None:
        """Start an operation: when it stops waiting for the store, and its name as a writer."""
        self._deadline, self._exchanges, self._writer = deadline, 0, os.urandom(6).hex()

    def _change(self) -> Change | None:
        state = self.state
        fields = state.changes()
        if state.rewrite:
            fields = state.dump()
        elif len(fields) == 1 and fields[TOTALS] == self._base:
            return None
        number = self._version.partition(":")[0]
        version = f"{int(number) + 1 if number.isdigit() else 1}:{self._writer}"
        periods = self._budgets.periods(state.totals)
        window_ttl = self._all.window_ttl
        ttl = window_ttl if fields[TOTALS] == _BLANK else self._all.ttl  # Blank once it is closed.
        return Change(
            self._version, version, fields, state.rewrite, ttl, window_ttl, periods, state.unbilled
        )

    def _store(self) -> StoreClient:
        self._exchanges += 1
        # Time also passes while waiting for the CPU, so the usual exchanges have no deadline.
        late = self._exchanges > _USUAL_EXCHANGES and time.monotonic() > self._deadline
        if late or self._all.store.breaker.is_open:
            raise Unreachable
        return self._all.store

    def _read(self, version: str) -> Record:
        return self._store().read(self._id, version, self._budgets.periods(self.state.totals))

    def _write(self, change: Change) -> bool:
        store = self._store()
        self._unconfirmed = change._replace(fields={TOTALS: change.fields[TOTALS]})
        made = store.write(self._id, change)
        self._unconfirmed = None
        if made:
            self._version, self._base = change.version, change.fields[TOTALS]
            self.state.unbilled = 0, 0
        self.state.rewrite = not made
        return made

    def _catch_up(self, version: str) -> bool:
        """Read what is new after a version. Returns whether that changed the copy."""
        client = self.state.totals.client
        changed = self._take(self._read(version))
        if self.state.totals.client != client and self._budgets.periods(self.state.totals):
            try:  # Only now is it known whose totals to ask for.
                self._take(self._read(self._version))
            except Unreachable:
                self.offline = True
        return changed

    def _take(self, record: Record) -> bool:
        """Load a stored session into the copy. False if the copy stands."""
        if record.version == self._version:
            return False
        self._version = record.version
        if record.version and (state := self._decoded(record)):
            self.state, self._base = state, record.fields[TOTALS]
            self._reads_due, self.used_elsewhere = _READS_AFTER_CONFLICT, True
            return True
        self._base, self.state.rewrite = _BLANK, True
        return False

    def _decoded(self, record: Record) -> State | None:
        """The stored state. Of a damaged one, its totals if they can be read."""
        try:
            return (self.state if record.partial else State()).apply(record.fields)
        except InputError as error:
            log.warning("Stored session %.200r is rewritten: %s", self._id, error)
        self.state.drop_detection()
        with suppress(InputError):
            state = State().apply({TOTALS: record.fields.get(TOTALS, b"")})
            state.rewrite = True
            return state
        return None

    def _send_unsent(self) -> None:
        if self._unsent_by is None:
            return
        if self._unsent_by == os.getpid():
            self._merge_into_store()
        else:  # After a fork, the parent sends what was unsent before it.
            self.state = State(decode_totals(self._base))
            self._version, self._reads_due, self._has_read = _UNKNOWN, 1, True
        self._mark_sent()

    def _mark_sent(self) -> None:
        self._unsent_by = self._unconfirmed = None
        if self._all.unsent.get(self._id) is self:
            self._all.unsent.pop(self._id, None)

    def _merge_into_store(self) -> None:
        # Reading first shows that the store answers, and whether an unconfirmed write was made.
        change = self._unconfirmed
        record = self._read(change.version if change else self._version)
        if change and (record.partial or record.version == change.version):
            self._version, self._base = change.version, change.fields[TOTALS]
            for period in change.periods:  # Its spending was also queued, and so has come twice.
                self._all.store.spend(period, (-change.spent[0], -change.spent[1]))
        self._unconfirmed = None
        while True:
            self.state.rewrite = True
            if (change := self._change()) is None or self._write(change):
                return
            mine, base = self.state, self._base
            if self._take(self._read(_UNKNOWN)):
                self.state = _merged(mine, self.state, decode_totals(base))

    def _drop_window(self) -> None:
        if self._unsent_by is None:
            super()._drop_window()
            self._version, self._reads_due = _UNKNOWN, 1
        else:  # Another session's ``flush`` may need the totals.
            self.state.drop_detection()


def _merged(mine: State, theirs: State, base: SessionTotals) -> State:
    """A three-way merge of copies that diverged at ``base``. The later turn keeps its window."""
    kept, other = mine, theirs.totals
    if mine.totals.turn.number <= theirs.totals.turn.number:
        kept, other = theirs, mine.totals
    totals = kept.totals
    # Both were fed the same history, so the one that read further has counted all of it.
    twice = max(min(totals.feed.steps, other.feed.steps) - base.feed.steps, 0)
    behind, totals.feed = sorted(
        (other.feed, totals.feed), key=lambda f: (f.steps, _sum(f.spent).tokens)
    )
    steps = max(other.steps - base.steps - twice, 0)
    totals.steps += steps
    missed = _underestimated(totals.feed.spent, behind.spent, base.feed.spent)
    for model, more in (*_since(other.spent, base.spent).items(), *missed.items()):
        totals.spent[model] = totals.spent.get(model, Spending()) + more
    whole = _sum(totals.spent) + _sum(totals.feed.spent)
    totals.tokens, totals.cost = whole.tokens, whole.known_cost
    totals.unpriced = whole.unpriced_tokens
    totals.alerted_at = totals.alerted_at or other.alerted_at
    if totals.turn.number == other.turn.number:
        totals.turn.steps += steps
        totals.turn.stop = totals.turn.stop or other.turn.stop
    totals.client = other.client if totals.client is None else totals.client
    return kept


def _since(now: _ByModel, base: _ByModel) -> _ByModel:
    added = {model: spent - base.get(model, Spending()) for model, spent in now.items()}
    return {model: more for model, more in added.items() if more.tokens > 0 or more.known_cost > 0}


def _underestimated(ahead: _ByModel, behind: _ByModel, base: _ByModel) -> _ByModel:
    """What one reader of a history was told of its usage, beyond the other's estimate of that."""
    estimated, told = _sum(_since(ahead, base)).estimated_tokens, _since(behind, base)
    whole = _sum(told)
    missed = whole.tokens - whole.estimated_tokens - estimated
    if estimated <= 0 or missed <= 0:
        return {}
    return {model: share_of(spent, missed / whole.tokens) for model, spent in told.items()}


def _sum(by_model: _ByModel) -> Spending:
    return sum(by_model.values(), Spending())
