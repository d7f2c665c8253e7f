"""What one session remembers in order to judge its next step, and how that is stored."""

from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec import msgpack

from loopfuse.embedding.index import RollingIndex, Vector
from loopfuse.layers.drift import Stray
from loopfuse.layers.fingerprint import Print
from loopfuse.layers.marks import Marks
from loopfuse.layers.waiting import Wait
from loopfuse.policy import Standing

#: Vectors kept per session.
_VECTORS = 16


class Head(msgspec.Struct):
    """The small part, which changes at every step."""

    standing: Standing = msgspec.field(default_factory=Standing)
    wait: Wait = msgspec.field(default_factory=Wait)
    averages: dict[str, bytes] = {}
    """Moving averages of the signals, for each part of the scorer."""
    slots: list[int] = []
    """Where each step of the window is stored, oldest first."""
    stray: Stray = msgspec.field(default_factory=Stray)
    similar_replies: int = 0
    excused: int = 0
    """Repeats let pass because the person asked for them."""
    heard: list[int] = []
    """Hashes of the first and the latest user messages."""
    last_time: float | None = None
    among_agents: bool = False


class Goal(msgspec.Struct):
    """What the person wants, and the lists being worked through."""

    text: str = ""
    times_asked: int = 0
    words: bytes = b""
    topic: bytes = b""
    """Those of the words that are long enough to mean something."""
    listed: bytes = b""
    """The words of the last result that later actions were picked from."""
    vector: bytes = b""


class Trail:
    def __init__(self) -> None:
        self.head = Head()
        self.window: list[Print] = []
        self.index: RollingIndex | None = None
        self._dirty: set[str] = set()
        self._set_goal(Goal())

    @property
    def goal(self) -> Goal:
        return self._goal

    @goal.setter
    def goal(self, goal: Goal) -> None:
        self._set_goal(goal)
        self._dirty.add("goal")

    def _set_goal(self, goal: Goal) -> None:
        self._goal = goal
        self.known: Marks = np.sort(np.frombuffer(goal.words + goal.listed, np.uint32))
        self.topic: Marks = np.frombuffer(goal.topic, np.uint32)
        self.goal_vector: Vector | None = (
            np.frombuffer(goal.vector, np.float32) if goal.vector else None
        )

    def set_goal_vector(self, vector: Vector | None) -> None:
        data = b"" if vector is None else vector.tobytes()
        if data != self._goal.vector:
            self.goal = msgspec.structs.replace(self._goal, vector=data)

    def remember(self, step: Print, size: int) -> None:
        slots = self.head.slots
        slot = len(slots) if len(slots) < size else slots.pop(0)
        slots.append(slot)
        self.window.append(step)
        del self.window[: -len(slots)]
        self._dirty.add(f"s{slot}")

    def clear(self) -> None:
        """Forget the steps so far, and all that was concluded from them."""
        head = self.head
        self._dirty.update(f"s{slot}" for slot in head.slots)
        self.head = Head(heard=head.heard, last_time=head.last_time, among_agents=head.among_agents)
        self.window = []

    def add_vector(self, key: int, vector: Vector) -> None:
        self._dirty.add(f"v{self.index_for(len(vector)).add(key, vector)}")

    def forget_vectors(self) -> None:
        if self.index is not None:
            self._dirty.update(f"v{slot}" for slot in range(len(self.index.keys)))
        self.index = None
        self.set_goal_vector(None)

    def index_for(self, dimension: int) -> RollingIndex:
        if self.index is None or self.index.dimension != dimension:
            self.index = RollingIndex(dimension, _VECTORS)
        return self.index

    def changes(self) -> dict[str, bytes]:
        """The fields written since the last call. An empty field is a cleared one."""
        names, self._dirty = self._dirty, set()
        return {name: self._field(name) for name in ("head", *sorted(names))}

    def dump(self) -> dict[str, bytes]:
        vectors = range(len(self.index.keys)) if self.index else ()
        names = [*(f"s{slot}" for slot in self.head.slots), *(f"v{slot}" for slot in vectors)]
        return {name: self._field(name) for name in ("head", "goal", *names)}

    def _field(self, name: str) -> bytes:
        if name in ("head", "goal"):
            return msgpack.encode(getattr(self, name))
        slot, slots = int(name[1:]), self.head.slots
        if name[0] == "s":
            return msgpack.encode(self.window[slots.index(slot)]) if slot in slots else b""
        if self.index is None or slot >= len(self.index.keys):
            return b""
        turn, key, vector = self.index.slot(slot)
        return msgpack.encode((turn, key, vector.tobytes()))

    def apply(self, fields: Mapping[str, bytes]) -> None:
        """Take over what ``changes`` or ``dump`` gave in another process."""
        steps = dict(zip(self.head.slots, self.window, strict=True))
        for name, data in fields.items():
            if not data:
                continue
            if name == "head":
                self.head = msgpack.decode(data, type=Head)
            elif name == "goal":
                self._set_goal(msgpack.decode(data, type=Goal))
            elif name[0] == "s":
                steps[int(name[1:])] = msgpack.decode(data, type=Print)
            else:
                turn, key, values = msgpack.decode(data, type=tuple[int, int, bytes])
                vector = np.frombuffer(values, np.float32)
                self.index_for(len(vector)).put(turn, key, vector)
        self.window = [steps[slot] for slot in self.head.slots]
