"""One message of any provider, in the one shape that steps are assembled from."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["reply", "user", "tool", "other"]

ROLES: dict[str, Role] = {
    **dict.fromkeys(("assistant", "model", "ai", "agent"), "reply"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "environment"), "tool"),
    **dict.fromkeys(("system", "developer"), "other"),
}


@dataclass(slots=True)
class Call:
    name: str
    arguments: Any = None
    id: str | None = None


@dataclass(slots=True)
class Result:
    value: Any
    id: str | None = None
    name: str | None = None
    error: bool | str | None = None


@dataclass(slots=True)
class Message:
    """Time, usage and arguments stay as they came: most messages of a feed are only compared."""

    role: Role
    texts: list[str] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    id: str | None = None
    time: Any = None
    usage: Any = None
    model: str | None = None
    speaker: str | None = None
    piece: Literal["lead", "body"] | None = None
    """One of several items that make up a reply. More must follow a lead, such as reasoning."""
    problem: str | None = None
    """What could not be read. A file is refused for it; a live agent is judged on the rest."""

    @property
    def text(self) -> str:
        return "\n".join(self.texts)

    def joins(self, before: "Message") -> bool:
        """Whether this continues the reply that the message before it belongs to."""
        return bool(self.piece and before.piece) and (
            before.piece == "lead" or bool(self.calls or before.calls)
        )

    def absorb(self, other: "Message") -> None:
        """Take in a later part of the same reply."""
        self.texts += other.texts
        self.thoughts += other.thoughts
        self.calls += other.calls
        self.results += other.results
        self.id = self.id or other.id
        self.time = other.time if self.time is None else self.time
        self.usage = other.usage or self.usage
        self.model = self.model or other.model
        self.problem = self.problem or other.problem
        self.piece = self.piece and other.piece


#: A run's own id, if it has one, and its messages.
Conversation = tuple[str | None, list[Message]]


def start(role: object) -> Message | None:
    """An empty message for a provider's name of a role."""
    known = ROLES.get(role) or ROLES.get(role.strip().lower()) if isinstance(role, str) else None
    return Message(known) if known else None
