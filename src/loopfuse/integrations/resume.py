"""Keep a run's state in its session's notes, and find it again by a resume key."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from loopfuse._locks import ForkSafeLock
from loopfuse.session import Session
from loopfuse.step import Step, ToolCall
from loopfuse.verdict import Verdict

#: Any number of runs may share a named session, so its notes keep only the latest.
_MOST_FINISHED, _MOST_UNFINISHED = 10, 1000


@dataclass(eq=False)
class RunState:
    session: weakref.ref[Session]
    """Weak, because a reference cycle would keep alive a session that the registry has dropped."""
    named: bool
    ended: bool = False
    needs_fallback: bool = False
    stops: int = 0
    unseen_stop: Verdict | None = None
    """A stop on a run's last reply, which a program's next message must not lift unseen."""
    retries: int = 0
    """User messages that have answered a stop without starting a turn."""
    reply: Step | None = None
    """The reply that is not judged yet. ``calls`` are its calls, with the results so far."""
    calls: list[ToolCall] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)
    """The user messages reported since that reply."""
    nudge: str | None = None
    sent_nudges: list[tuple[int, Any, list[Any]]] = field(default_factory=list)
    """For each nudge: the position of the message then last, that message, and its stand-ins."""


_INDEX: weakref.WeakValueDictionary[Hashable, RunState] = weakref.WeakValueDictionary()
_GUARD = ForkSafeLock()


def save(session: Session, key: Hashable, state: RunState) -> None:
    finished = state.ended and state.reply is None
    with _GUARD.lock:
        _forget(session, key)
        saved = session.notes.setdefault((RunState, finished), {})
        saved[key] = _INDEX[key] = state
        if len(saved) > (_MOST_FINISHED if finished else _MOST_UNFINISHED):
            del saved[next(iter(saved))]


def load(key: Hashable, *, take: bool) -> RunState | None:
    """Only one caller can take a state, so forks of a history do not share a session."""
    with _GUARD.lock:
        state = _INDEX.pop(key, None) if take else _INDEX.get(key)
        if take and state and (session := state.session()):
            _forget(session, key)
        return state


def _forget(session: Session, key: Hashable) -> None:
    for finished in (False, True):
        session.notes.get((RunState, finished), {}).pop(key, None)


def claim(session: Session, state: RunState) -> bool:
    """Reserve a session for one run. False if another run that has not ended has done so."""
    with _GUARD.lock:
        owner = session.notes[claim]() if claim in session.notes else None
        if owner and not owner.ended:
            return False
        session.notes[claim] = weakref.ref(state)
        return True
