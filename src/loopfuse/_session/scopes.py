"""The ``with session:`` blocks, and the sessions' tool calls, that the running code is inside."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, eq=False)
class _Scope:
    session: Any
    open: bool = True
    """A task keeps its copy of the context after the block that started it has ended."""


@dataclass(slots=True, eq=False)
class ToolScope(_Scope):
    """Where a session's tools run. It has no effect while ``session`` is ``None``."""

    reported: Callable[[], Collection[str]] | None = None
    """If the agent's loop reports the calls itself, this gives the names of their tools."""
    before_delegating: Callable[[], None] | None = None
    """Called before a sub-agent reads the session's budgets."""
    charged: list[int] = field(default_factory=list)
    """The tokens of requests in this scope that the session has been charged for directly."""


# The stack is in the context, not on the session, which many tasks may have entered at once.
_STACK: ContextVar[tuple[_Scope, ...]] = ContextVar("loopfuse_sessions", default=())


def enter(session: object, blocks: list[Any]) -> None:
    """``blocks`` holds the session's open scopes, in all contexts."""
    scope = _Scope(session)
    blocks.append(scope)
    stack = _STACK.get()
    # Ended scopes must not pile up, but the innermost is the current session again afterwards.
    _STACK.set((*(other for other in stack[:-1] if other.open), *stack[-1:], scope))


def leave(blocks: list[Any]) -> None:
    stack = _STACK.get()
    # A generator may be finished in another context than the one that it began in. Its scope must
    # not stay open there, or every later session would be taken for a sub-agent.
    with suppress(IndexError, ValueError):
        scope = next((scope for scope in reversed(stack) if scope in blocks), None) or blocks[0]
        scope.open = False
        _STACK.set(tuple(other for other in stack if other is not scope))
        blocks.remove(scope)


@contextmanager
def inside(scope: ToolScope, *, close: bool = True) -> Iterator[ToolScope]:
    """Run a block in a scope. Without ``close``, it goes on for the tasks that the block starts."""
    _STACK.set((*_STACK.get(), scope))
    try:
        yield scope
    finally:
        _STACK.set(tuple(other for other in _STACK.get() if other is not scope))
        if close:
            scope.session = None


def current() -> object:
    return next((scope.session for scope in reversed(_STACK.get()) if scope.session), None)


def around(session: object) -> list[Any]:
    """The sessions of the open scopes that enclose all of this session's own, innermost first."""
    outer = []
    for scope in _enclosing(session):
        if scope.open and (parent := scope.session):
            outer.append(parent)
            if isinstance(scope, ToolScope) and scope.before_delegating:
                scope.before_delegating()
    return outer[::-1]


def tools_of(session: object) -> list[ToolScope]:
    """The scopes of this session's tools that the running code is inside."""
    return [s for s in _STACK.get() if isinstance(s, ToolScope) and s.session is session]


def begin_run() -> None:
    """A sub-agent starts whose requests no enclosing tool has been charged for."""
    for scope in _STACK.get():
        if isinstance(scope, ToolScope):
            scope.charged.clear()


def was_charged(session: object, tokens: int) -> bool:
    """Whether a request that a sub-agent reports has reached its parent already. True once."""
    for scope in _enclosing(session):
        if isinstance(scope, ToolScope) and scope.charged:
            try:
                scope.charged.remove(tokens)
            except ValueError:
                continue
            return True
    return False


def _enclosing(session: object) -> Iterator[_Scope]:
    for scope in _STACK.get():
        if scope.session is session:
            return
        yield scope
