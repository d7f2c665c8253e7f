"""All that a session remembers, and its form in a store or a snapshot.

Old state must stay readable. The structs are stored by position, so add a field only at the end,
and with a default. The totals never depend on detection's state, which is in fields of its own.
"""

from collections.abc import Mapping

import msgspec

from loopfuse._detection.state import DetectionState
from loopfuse.errors import InputError
from loopfuse.step import Spending
from loopfuse.stores.base import TOTALS
from loopfuse.transcripts import Cursor
from loopfuse.verdict import Verdict

#: Of snapshots. It changes only if an older one would be misread without a migration.
_FORMAT = 1


class TurnState(msgspec.Struct, array_like=True):
    """What starts afresh with each turn."""

    number: int = 0
    started: float | None = None
    steps: int = 0
    calls: dict[str, int] = {}
    """Calls to each tool that has a budget."""
    running: dict[str, int] = {}
    """The same for calls that the tool guard has run, and whose step is yet to be reported."""
    cooldowns: dict[str, float] = {}
    """When each tool's cool-down ends."""
    warned: list[str] = []
    """The budgets that the model has been nudged about."""
    stop: Verdict | None = None


class FeedState(msgspec.Struct, array_like=True):
    """How far ``feed`` has read, and what it counted there."""

    cursor: Cursor = msgspec.field(default_factory=Cursor)
    steps: int = 0
    spent: dict[str, Spending] = {}
    unchanged: int = 0
    """Requests in a row whose usage was fed with a history that held nothing new."""


class DedupeState(msgspec.Struct, array_like=True):
    """Digests of what was reported lately, and through which method. See ``dedupe.py``."""

    step_ids: bytearray = bytearray()
    entries: bytearray = bytearray()
    sources: int = 0
    tools: list[str] = []
    deferred: int = 0


class Timeline(msgspec.Struct, array_like=True, gc=False):
    """The session's time, which never runs backwards. See ``clock.py``."""

    now: float | None = None
    offset: float = 0.0
    from_clock: bool = False


class SessionTotals(msgspec.Struct, array_like=True):
    """The small part of a session's state, which outlives its window of steps."""

    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    spent: dict[str, Spending] = {}
    """By model, leaving out ``feed.spent``. ``tokens`` and ``cost`` cover both."""
    last_tokens: int = 0
    last_cost: float = 0.0
    context: int = 0
    """The size of the next request, for when its usage has to be estimated."""
    model: str = ""
    language: str = "en"
    goal: int = 0
    """Digest of the goal last given to ``Detector.session``."""
    client: str | None = None
    metadata: str = "{}"
    encoder: str = ""
    latest: Verdict | None = None
    turn: TurnState = msgspec.field(default_factory=TurnState)
    feed: FeedState = msgspec.field(default_factory=FeedState)
    dedupe: DedupeState = msgspec.field(default_factory=DedupeState)
    timeline: Timeline = msgspec.field(default_factory=Timeline)
    last_estimate: Spending | None = None
    """What was counted for the latest reply, if that was an estimate."""
    unpriced: int = 0
    alerted_at: float | None = None
    """The ``budget.cost_alert`` that has been passed."""
    server: tuple[str, str | None, str | None] | None = None
    """The last model that came with a provider or a base URL, and those two."""
    reply_tokens: int = 0
    """The tokens that were counted for the latest reply."""


encode = msgspec.msgpack.Encoder(
    enc_hook=lambda verdict: verdict.model_dump(exclude_defaults=True)
).encode
decode_totals = msgspec.msgpack.Decoder(
    SessionTotals, dec_hook=lambda _, data: Verdict(**data)
).decode


class State:
    """A session's totals and detection state. Use it only with the session's lock held."""

    __slots__ = ("_detection", "rewrite", "totals", "unbilled")

    def __init__(self, totals: SessionTotals | None = None) -> None:
        self.totals = totals or SessionTotals()
        self._detection: DetectionState | None = None
        self.unbilled = (0.0, 0.0)
        """Tokens and cost that are not yet in the client's totals."""
        self.rewrite = False
        """The store needs all of this state, not just what changed."""

    @property
    def detection(self) -> DetectionState:
        if self._detection is None:
            self._detection = DetectionState()
        return self._detection

    def drop_detection(self) -> None:
        self._detection = None

    def replace_with(self, other: "State") -> None:
        self.totals, self._detection, self.rewrite = other.totals, other._detection, True

    def changes(self) -> dict[str, bytes]:
        """The totals, and the other fields that changed since the last call."""
        changed = self._detection.changes() if self._detection else {}
        return {**changed, TOTALS: encode(self.totals)}

    def dump(self) -> dict[str, bytes]:
        fields = self._detection.dump() if self._detection else {}
        return {**fields, TOTALS: encode(self.totals)}

    def apply(self, fields: Mapping[str, bytes]) -> "State":
        """Load fields that were written elsewhere."""
        try:
            self.totals = decode_totals(fields[TOTALS])
            if len(fields) > 1:
                self.detection.apply(fields)
        except (KeyError, ValueError, TypeError, msgspec.MsgspecError) as error:
            raise InputError(f"the session's state is damaged ({type(error).__name__})") from None
        return self


class _Snapshot(msgspec.Struct):
    loopfuse: int
    id: bytes
    fields: dict[str, bytes]


def pack_snapshot(session_id: str, state: State) -> bytes:
    return encode(_Snapshot(_FORMAT, session_id.encode("utf-8", "surrogatepass"), state.dump()))


def unpack_snapshot(snapshot: bytes) -> tuple[str, State]:
    try:
        found = msgspec.msgpack.decode(snapshot, type=_Snapshot)
        session_id = found.id.decode("utf-8", "surrogatepass")
    except (msgspec.MsgspecError, TypeError, ValueError, RecursionError):
        raise InputError("not a snapshot: pass the bytes that session.snapshot() gave") from None
    if found.loopfuse != _FORMAT:
        raise InputError(
            f"the snapshot has format {found.loopfuse}, and this loopfuse reads format {_FORMAT}"
        )
    return session_id, State().apply(found.fields)
