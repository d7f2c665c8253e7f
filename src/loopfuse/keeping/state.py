"""All that a session remembers, and its form in a store or a snapshot."""

import msgspec

from loopfuse.errors import InputError
from loopfuse.stores.base import FORMAT, Spent
from loopfuse.trail import Trail
from loopfuse.transcripts import Cursor
from loopfuse.verdict import Verdict

LEDGER = "ledger"
_HEAD = "head"


class Tally(msgspec.Struct, array_like=True, gc=False):
    """The tokens and money spent on one model."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float = 0.0
    unpriced: int = 0
    estimated: int = 0
    """How many of the tokens have no price, and how many are estimates."""

    def add(self, other: "Tally", times: int = 1) -> None:
        self.input += times * other.input
        self.output += times * other.output
        self.cache_read += times * other.cache_read
        self.cache_write += times * other.cache_write
        self.cost += times * other.cost
        self.unpriced += times * other.unpriced
        self.estimated += times * other.estimated


class Turn(msgspec.Struct, array_like=True):
    """What starts afresh when a person speaks."""

    number: int = 0
    started: float | None = None
    steps: int = 0
    calls: dict[str, int] = {}
    """Calls to each tool that has a budget."""
    running: dict[str, int] = {}
    """The same for calls that the guard has run, and whose step is yet to be reported."""
    resting: dict[str, float] = {}
    """When each tool's cool-down ends."""
    warned: list[str] = []
    stop: Verdict | None = None


class Feed(msgspec.Struct, array_like=True):
    """How far ``feed`` has read, and what it found there."""

    cursor: Cursor = msgspec.field(default_factory=Cursor)
    steps: int = 0
    spent: dict[str, Tally] = {}


class Reports(msgspec.Struct, array_like=True):
    """Digests of what was reported lately, and by what means. See ``reports.py``."""

    step_ids: bytearray = bytearray()
    marks: bytearray = bytearray()
    sources: int = 0
    tools: list[str] = []
    left: int = 0


class Timeline(msgspec.Struct, array_like=True, gc=False):
    """The session's time, which never runs backwards. See ``clock.py``."""

    now: float | None = None
    offset: float = 0.0
    from_clock: bool = False


class Ledger(msgspec.Struct, array_like=True):
    """The small part of a session's state, which outlives its window."""

    steps: int = 0
    tokens: int = 0
    cost: float = 0.0
    spent: dict[str, Tally] = {}
    """By model, leaving out ``feed.spent``. The two figures above cover both."""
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
    turn: Turn = msgspec.field(default_factory=Turn)
    feed: Feed = msgspec.field(default_factory=Feed)
    reports: Reports = msgspec.field(default_factory=Reports)
    timeline: Timeline = msgspec.field(default_factory=Timeline)


_encode = msgspec.msgpack.Encoder(
    enc_hook=lambda verdict: verdict.model_dump(exclude_defaults=True)
).encode
_decode = msgspec.msgpack.Decoder(Ledger, dec_hook=lambda _, data: Verdict(**data)).decode


def dump_ledger(ledger: Ledger) -> bytes:
    return _encode(ledger)


def load_ledger(data: bytes) -> Ledger:
    return _decode(data)


class State:
    """A ledger and a trail. Whoever uses one holds its session's lock."""

    __slots__ = ("_head", "_trail", "bill", "ledger", "rewrite")

    def __init__(self) -> None:
        self.ledger = Ledger()
        self._trail: Trail | None = None
        self._head = b""
        self.bill: Spent | None = None
        """Spending that the client's budgets have yet to be told of."""
        self.rewrite = False
        """A shared store needs all of this state, not just what changed."""

    @property
    def trail(self) -> Trail:
        if self._trail is None:
            self._trail = Trail()
        return self._trail

    def drop_trail(self) -> None:
        self._trail = None

    def become(self, other: "State") -> None:
        self.ledger, self._trail, self.rewrite = other.ledger, other._trail, True

    def changes(self) -> dict[str, bytes]:
        """The ledger, and the trail's fields that were written since the last call."""
        changed = {} if self._trail is None else self._trail.changes()
        # The trail always gives its head, which a mere look at the session leaves as it was.
        if changed.get(_HEAD) == self._head:
            del changed[_HEAD]
        self._head = changed.get(_HEAD, self._head)
        return {**changed, LEDGER: dump_ledger(self.ledger)}

    def dump(self) -> dict[str, bytes]:
        fields = {} if self._trail is None else self._trail.dump()
        return {**fields, LEDGER: dump_ledger(self.ledger)}

    def apply(self, fields: dict[str, bytes]) -> "State":
        """Take over fields that were written elsewhere."""
        try:
            self.ledger = load_ledger(fields[LEDGER])
            self._head = fields.get(_HEAD, self._head)
            if len(fields) > 1:
                self.trail.apply({name: data for name, data in fields.items() if name != LEDGER})
        except (KeyError, ValueError, TypeError, msgspec.MsgspecError) as error:
            raise InputError(f"the session's state is damaged ({type(error).__name__})") from None
        return self


class _Snapshot(msgspec.Struct):
    loopfuse: int
    id: bytes
    fields: dict[str, bytes]


def pack_snapshot(session_id: str, state: State) -> bytes:
    return _encode(_Snapshot(FORMAT, session_id.encode("utf-8", "surrogatepass"), state.dump()))


def unpack_snapshot(snapshot: bytes) -> tuple[str, State]:
    try:
        found = msgspec.msgpack.decode(snapshot, type=_Snapshot)
        session_id = found.id.decode("utf-8", "surrogatepass")
    except (msgspec.MsgspecError, TypeError, ValueError, RecursionError):
        raise InputError("not a snapshot: pass the bytes that session.snapshot() gave") from None
    if found.loopfuse != FORMAT:
        raise InputError(
            f"the snapshot has format {found.loopfuse}, and this loopfuse reads format {FORMAT}"
        )
    return session_id, State().apply(found.fields)
