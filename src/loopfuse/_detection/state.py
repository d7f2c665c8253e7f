"""What detection remembers of one session, as named fields that a store can write one by one.

The fields are ``head``, ``goal``, ``s<slot>`` for each step of the window, ``i<slot>`` for each
recent user message, and ``v<slot>`` for each vector. Old state must stay readable: add to a struct
only at its end, and with a default.
"""

from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec import msgpack

from loopfuse._detection.drift import DriftState
from loopfuse._detection.fingerprint import Fingerprint
from loopfuse._detection.messages import Message
from loopfuse._detection.noise import Noise
from loopfuse._detection.policy import PolicyState
from loopfuse._detection.shingles import Shingles
from loopfuse._detection.waiting import Wait
from loopfuse.embedding.index import RollingIndex, Vector

#: Vectors kept per session.
_VECTORS = 24
_INPUTS = 6
#: The order of the averages in state from release 0.1.0, which did not store their names.
_FIRST_SIGNAL_NAMES = (
    "same_action same_result same_gist same_step result_moved cycle_length occurrence rechecked "
    "failed empty error_streak fruitless_streak new_action new_reply new_result new_words "
    "new_numbers news action_size result_size reread reshuffled wrote changed swapped listed "
    "action_overlap reply_overlap result_overlap step_overlap alike near_repeats same_failure "
    "other_result tries dead_ends closeness closeness_of_three reworded same_again close_tries "
    "stale_tries on_goal retry idle"
)


class Running(msgspec.Struct, rename={"policy": "standing", "drift": "stray"}):
    """The running values, which change at every step."""

    policy: PolicyState = msgspec.field(default_factory=PolicyState)
    wait: Wait = msgspec.field(default_factory=Wait)
    averages: dict[str, bytes] = {}
    """For each forest, the moving averages of the signals in ``signal_names``."""
    slots: list[int] = []
    """Where each step of the window is stored, oldest first."""
    drift: DriftState = msgspec.field(default_factory=DriftState)
    similar_replies: int = 0
    excused: int = 0
    """Repeats that were let pass because the user asked for them."""
    heard: list[int] = []
    """Hashes of the first and the latest user messages."""
    last_time: float | None = None
    among_agents: bool = False
    signal_names: str = _FIRST_SIGNAL_NAMES
    noise: Noise = msgspec.field(default_factory=Noise)
    message: Message | None = None
    inputs: int = 0
    """How many user messages have been stored. Each goes into the slot after the last one's."""

    @property
    def unanswered(self) -> Message | None:
        """The latest user message, if no step has been judged since."""
        return self.message if self.message and not self.message.steps else None


class Input(msgspec.Struct, array_like=True, gc=False):
    """A recent user message."""

    as_result: Fingerprint
    """The message, read as the result of a call."""
    pairs: bytes
    """The shingles of its word pairs, with all numbers alike."""


class Goal(msgspec.Struct, frozen=True):
    """What the user wants, and the list that the agent is working through. Words are shingles."""

    text: str = ""
    times_asked: int = 0
    words: bytes = b""
    topic: bytes = b""
    """Those of the words that are long enough to say what the goal is about."""
    listed: bytes = b""
    """The words of the last result from which later arguments were taken."""
    vector: bytes = b""
    seconds_asked: int = 0
    largest_count: int = 0


class DetectionState:
    def __init__(self) -> None:
        self.running = Running()
        self.window: list[Fingerprint] = []
        self._inputs: dict[int, Input] = {}
        self._index: RollingIndex | None = None
        self._dirty: set[str] = set()
        self._written_head = b""
        self._load_goal(Goal())

    def update_goal(self, **changes: object) -> None:
        if (goal := msgspec.structs.replace(self.goal, **changes)) != self.goal:
            self._load_goal(goal)
            self._dirty.add("goal")

    def _load_goal(self, goal: Goal) -> None:
        self.goal = goal
        self.known_words: Shingles = np.sort(np.frombuffer(goal.words + goal.listed, np.uint32))
        self.topic: Shingles = np.frombuffer(goal.topic, np.uint32)
        self.goal_vector = np.frombuffer(goal.vector, np.float32) if goal.vector else None

    def remember(self, step: Fingerprint, size: int) -> None:
        slots = self.running.slots
        slot = len(slots) if len(slots) < size else slots.pop(0)
        slots.append(slot)
        self.window.append(step)
        del self.window[: -len(slots)]
        self._dirty.add(f"s{slot}")

    @property
    def inputs(self) -> list[Input]:
        """The latest user messages, oldest first."""
        count = self.running.inputs
        return [self._inputs[n % _INPUTS] for n in range(max(count - _INPUTS, 0), count)]

    def remember_input(self, message: Input) -> None:
        slot = self.running.inputs % _INPUTS
        self._inputs[slot] = message
        self.running.inputs += 1
        self._dirty.add(f"i{slot}")

    def clear(self) -> None:
        """Forget the steps so far, and all that was concluded from them."""
        old = self.running
        self._dirty.update(f"s{slot}" for slot in old.slots)
        self._dirty.update(f"i{slot}" for slot in self._inputs)
        self._inputs = {}
        self.running = Running(
            heard=old.heard, last_time=old.last_time, among_agents=old.among_agents
        )
        self.window = []

    def index(self, dimension: int) -> RollingIndex:
        if self._index is None or self._index.dimension != dimension:
            self._index = RollingIndex(dimension, _VECTORS)
        return self._index

    def add_vector(self, key: int, vector: Vector) -> None:
        self._dirty.add(f"v{self.index(len(vector)).add(key, vector)}")

    def forget_vectors(self) -> None:
        self._dirty.update(self._vector_fields())
        self._index = None
        self.update_goal(vector=b"")

    def changes(self) -> dict[str, bytes]:
        """The fields that changed since the last call. An empty field is a cleared one."""
        names, self._dirty = self._dirty, set()
        changed = {name: self._field(name) for name in sorted(names)}
        if (head := self._field("head")) != self._written_head:
            changed["head"] = self._written_head = head
        return changed

    def dump(self) -> dict[str, bytes]:
        steps = [f"s{slot}" for slot in self.running.slots] + [f"i{n}" for n in self._inputs]
        return {
            name: self._field(name) for name in ("head", "goal", *steps, *self._vector_fields())
        }

    def _vector_fields(self) -> list[str]:
        return [f"v{slot}" for slot in range(len(self._index.keys) if self._index else 0)]

    def _field(self, name: str) -> bytes:
        if name in ("head", "goal"):
            return msgpack.encode(self.running if name == "head" else self.goal)
        slot, slots = int(name[1:]), self.running.slots
        if name[0] == "i":
            return msgpack.encode(self._inputs[slot]) if slot in self._inputs else b""
        if name[0] == "s":
            return msgpack.encode(self.window[slots.index(slot)]) if slot in slots else b""
        if self._index is None or slot >= len(self._index.keys):
            return b""
        number, key, vector = self._index.slot(slot)
        return msgpack.encode((number, key, vector.tobytes()))

    def apply(self, fields: Mapping[str, bytes]) -> None:
        """Load what ``changes`` or ``dump`` gave elsewhere. Unknown fields are ignored."""
        steps = dict(zip(self.running.slots, self.window, strict=True))
        for name, data in fields.items():
            numbered = name[:1] if data and name[1:].isdecimal() else ""
            if name == "head":
                self.running, self._written_head = msgpack.decode(data, type=Running), data
            elif name == "goal":
                self._load_goal(msgpack.decode(data, type=Goal))
            elif numbered == "s":
                steps[int(name[1:])] = msgpack.decode(data, type=Fingerprint)
            elif numbered == "i":
                self._inputs[int(name[1:])] = msgpack.decode(data, type=Input)
            elif numbered == "v":
                number, key, values = msgpack.decode(data, type=tuple[int, int, bytes])
                vector = np.frombuffer(values, np.float32)
                self.index(len(vector)).put(number, key, vector)
        self.window = [steps[slot] for slot in self.running.slots]
        self._inputs = {n: self._inputs[n] for n in range(min(self.running.inputs, _INPUTS))}
