"""What a transcript holds, whatever its format: runs, their events, and parsed messages."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from loopfuse._values import name_of
from loopfuse.step import Step

Role = Literal["reply", "user", "tool", "other"]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("assistant", "model", "ai", "agent"), "reply"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "environment"), "tool"),
    **dict.fromkeys(("system", "developer"), "other"),
}


@dataclass(frozen=True, slots=True)
class Prompt:
    """A user message that is not a tool result. The session decides whether a person wrote it."""

    text: str
    time: float | None = None
    speaker: str | None = None


Event = Step | Prompt


@dataclass(frozen=True, slots=True)
class Label:
    """Whether a run loops and, if known, how and in which steps (from 1, both ends included)."""

    loop: bool
    kind: str | None = None
    spans: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Run:
    """One conversation. Detection reads ``events`` only; the rest is for scoring."""

    id: str
    events: list[Event] = field(default_factory=list)
    label: Label | None = None
    outcome: str | None = None
    source: str | None = None
    task_id: str | None = None

    @property
    def steps(self) -> list[Step]:
        return [event for event in self.events if isinstance(event, Step)]


@dataclass(slots=True)
class ResultPart:
    value: Any
    id: str | None = None
    name: str | None = None
    error: bool | str | None = None
    shared: bool = False
    """Output of all the calls of the latest reply together, which adds to what they have."""


@dataclass(slots=True)
class CallPart:
    name: str
    arguments: Any = None
    id: str | None = None
    result: ResultPart | None = None
    """Set by the assembler, once a message has answered this call."""


@dataclass(slots=True)
class Message:
    """Any provider's message. Time, usage and arguments are parsed only if it becomes an event."""

    role: Role
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[CallPart] = field(default_factory=list)
    results: list[ResultPart] = field(default_factory=list)
    id: str | None = None
    time: Any = None
    usage: Any = None
    model: str | None = None
    speaker: str | None = None
    fragment: Literal["preamble", "content", "calls"] | None = None
    """Set where a reply comes as several items. A preamble, such as reasoning, never ends one.
    "calls" marks a message that lists the calls of the plain reply before it."""
    aside: bool = False
    """The provider's bookkeeping, which may stand between the items of one reply."""
    problem: str | None = None
    """What could not be read, for which the message is refused."""

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def continues(self, before: "Message") -> bool:
        """Whether this message and the one before it are fragments of the same reply."""
        if self.fragment == "calls":
            return before.role == "reply" and not (before.calls or before.results)
        return bool(self.fragment and before.fragment) and (
            before.fragment == "preamble" or bool(self.calls or before.calls)
        )

    def merge(self, other: "Message") -> None:
        """Append a later part of the same reply."""
        self.texts += other.texts
        self.thoughts += other.thoughts
        self.calls += other.calls
        self.results += other.results
        self.id = self.id or other.id
        self.time = other.time if self.time is None else self.time
        self.usage = other.usage or self.usage
        self.model = self.model or other.model
        self.problem = self.problem or other.problem
        self.fragment = self.fragment and other.fragment


def new_message(role: object) -> Message | None:
    """An empty message for a provider's name of a role, or None if the role is unknown."""
    known = _ROLES.get(role.strip().lower()) if isinstance(role, str) else None
    return Message(known) if known else None


def merged_reply(parts: Iterable[Message], usage: Any, model: Any, reply_id: Any) -> Message:
    """The output items of one request as a single reply."""
    reply = Message("reply", id=name_of(reply_id), model=name_of(model))
    for part in parts:
        reply.merge(part)
    reply.usage = usage
    return reply
