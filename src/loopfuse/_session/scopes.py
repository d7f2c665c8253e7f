"""The ``with session:`` blocks that the running code is inside."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, eq=False)
class _Scope:
    session: Any
    open: bool = True
    """A task keeps its copy of the context after the block that started it has ended."""


# The stack is in the context, not on the session, which many tasks may have entered at once.
_STACK: ContextVar[tuple[_Scope, ...]] = ContextVar("loopfuse_sessions", default=())


def enter(session: object) -> None:
    _STACK.set((*_STACK.get(), _Scope(session)))


def leave(session: object) -> None:
    # A generator may be finished in another context than the one that it began in.
    stack = _STACK.get()
    if scope := next((scope for scope in reversed(stack) if scope.session is session), None):
        scope.open = False
        _STACK.set(tuple(other for other in stack if other is not scope))


def current() -> object:
    stack = _STACK.get()
    return stack[-1].session if stack else None


def around(session: object) -> list[Any]:
    """The sessions of the open blocks that enclose all of this session's own, innermost first."""
    outer = []
    for scope in _STACK.get():
        if scope.session is session:
            break
        if scope.open:
            outer.append(scope.session)
    return outer[::-1]
