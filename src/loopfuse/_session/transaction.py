"""Run one call on a session: under its lock, on its latest state, within its ancestors' budgets."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, cast

from loopfuse._session import scopes
from loopfuse._session.budgets import BudgetStatus
from loopfuse._session.engine import Components, Engine
from loopfuse._session.events import degraded
from loopfuse._session.registry import Entry
from loopfuse.step import Spending
from loopfuse.verdict import Verdict


class Handle:
    """The base of ``Session``. ``_engine`` is set only inside a transaction."""

    __slots__ = ("__weakref__", "_components", "_engine", "_entry")
    _engine: Engine

    def __init__(self, components: Components, entry: Entry) -> None:
        self._components, self._entry = components, entry


H = TypeVar("H", bound=Handle)
P = ParamSpec("P")
T = TypeVar("T")


def transaction(
    method: Callable[Concatenate[H, P], T], *, with_ancestors: bool = False
) -> Callable[Concatenate[H, P], T]:
    """If another worker writes to the store first, the method runs again on that worker's state."""

    @functools.wraps(method)
    def run(self: H, /, *arguments: P.args, **options: P.kwargs) -> T:
        components, entry, copy = self._components, self._entry, self._entry.copy
        # Ancestors are used only before and after, so no thread ever holds two sessions' locks.
        ancestors = _ancestors(self) if with_ancestors else []
        inherited = _limits_from(ancestors, components.config.watch_only) if ancestors else []
        components.registry.touch(self, entry)
        with copy.guard.lock:
            copy.load()
            saved = False
            while not saved:
                self._engine = engine = Engine(components, entry, copy.state, inherited)
                try:
                    result = method(self, *arguments, **options)
                finally:
                    del self._engine
                saved = copy.save()
            offline = copy.offline
        copy.flush()
        try:
            components.events.publish(entry.id, engine.outcome, offline=offline)
        finally:
            if ancestors and engine.outcome.charges:
                charges = engine.outcome.charges
                charges = [c for c in charges if not scopes.was_charged(self, c[1].tokens)]
                _pass_up(ancestors, charges, [engine.account])
        return cast(T, degraded(result)) if offline and isinstance(result, Verdict) else result

    return run


def budgeted(method: Callable[Concatenate[H, P], T]) -> Callable[Concatenate[H, P], T]:
    """A transaction that draws on the budgets of the session's ancestors too."""
    return transaction(method, with_ancestors=True)


def _ancestors(session: Handle) -> list[Handle]:
    """The sessions that this one is a sub-agent of, nearest first."""
    enclosing = scopes.around(session)
    if not enclosing and session._entry.parent is None:
        return []
    found = [session]
    for ancestor in (session._entry.parent, *enclosing):
        while ancestor is not None and ancestor not in found:
            found.append(ancestor)
            ancestor = ancestor._entry.parent
    return found[1:]


def check_depth(session: Handle, levels: int) -> None:
    """Apply the limits on depth to a sub-agent without a session, ``levels`` below this one."""
    _limits_from([session, *_ancestors(session)], session._components.config.watch_only, levels)


def _limits_from(ancestors: list[Handle], watch_only: bool, nearest: int = 1) -> list[BudgetStatus]:
    """The limits on a sub-agent whose parent is ``nearest`` levels above it."""
    found: list[BudgetStatus] = []
    for n, ancestor in enumerate(ancestors):
        # A watch-only session's limits must not stop anything.
        if watch_only or not ancestor._components.config.watch_only:
            found += (limits := _limits_below(ancestor, nearest + n))
            if too_deep := [limit for limit in limits if limit.name == "depth"]:
                # Otherwise every level would try again, and the attempts would multiply.
                for between in ancestors[:n]:
                    _stop(between, too_deep)
                _stop(ancestor, [too_deep[0]._replace(inherited=False)])
    return found


@transaction
def _stop(session: Handle, limits: list[BudgetStatus]) -> None:
    session._engine.stop_for(limits)


@transaction
def _limits_below(session: Handle, depth: int) -> list[BudgetStatus]:
    return session._engine.budgets.for_descendant(session._engine.state, depth)


def _pass_up(
    ancestors: list[Handle], charges: list[tuple[str, Spending]], billed: list[object]
) -> None:
    """Add a sub-agent's spending to each ancestor, and to each client's account only once."""
    known = tuple(billed)

    def add(session: Handle) -> None:
        engine = session._engine
        engine.add_delegated(charges, bill=engine.account not in known)
        billed.append(engine.account)

    try:
        transaction(add)(ancestors[0])
    finally:  # An ancestor that needs a missing price raises, after it has counted the tokens.
        if ancestors[1:]:
            _pass_up(ancestors[1:], charges, billed)
