"""The decorator that puts a tool under a session's watch."""

import asyncio
import contextvars
import functools
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future
from typing import Any, TypeVar, cast, overload

from loopfuse.errors import ConfigError
from loopfuse.guards.visits import Visit
from loopfuse.session import Session, current_session
from loopfuse.step import ToolCall

log = logging.getLogger("loopfuse")

F = TypeVar("F", bound=Callable[..., Any])
OnNudge = Callable[[Any, str], Any]


def _add_nudge(result: Any, message: str) -> Any:
    """Other types have no place for it that the caller's code would not trip over."""
    if type(result) is str:
        return f"{result}\n\n{message}"
    return {**result, "loopfuse": message} if type(result) is dict else result


@overload
def guard(tool: F, /) -> F: ...
@overload
def guard(
    tool: F,
    /,
    *,
    session: Session | None = ...,
    timeout: float | None = ...,
    name: str | None = ...,
    ignore: Collection[str] = ...,
    on_nudge: OnNudge = ...,
) -> F: ...
@overload
def guard(
    *,
    session: Session | None = ...,
    timeout: float | None = ...,
    name: str | None = ...,
    ignore: Collection[str] = ...,
    on_nudge: OnNudge = ...,
) -> Callable[[F], F]: ...
def guard(
    tool: Callable[..., Any] | None = None,
    /,
    *,
    session: Session | None = None,
    timeout: float | None = None,
    name: str | None = None,
    ignore: Collection[str] = (),
    on_nudge: OnNudge = _add_nudge,
) -> Any:
    """Check each call of a sync or async tool before it runs, and record it afterwards.

    A pointless repeat is not run, and returns a sentence for the model. Once the session is
    stopped, a call raises ``LoopDetected``. A call that did run always returns its result.

    The session is ``session``, or else one among the arguments, or else that of the enclosing
    ``with session:``. With none, the tool runs unguarded and a warning is logged once.
    ``timeout`` is in seconds. ``ignore`` names parameters that the model does not choose, such as
    a framework's context. ``on_nudge(result, message)`` gives what a nudged call returns.
    """
    if not isinstance(session, Session | None):
        raise ConfigError(f"session must be a Session, not {type(session).__name__}")
    if timeout is not None and not 0 < timeout <= threading.TIMEOUT_MAX:
        raise ConfigError(f"timeout must be a number of seconds above 0, not {timeout!r}")

    def decorate(function: F) -> F:
        if not callable(function):
            raise ConfigError("guard goes directly on a function, and takes options by keyword")
        guarded = _Guarded(function, session, timeout, name, ignore, on_nudge)

        def run(*args: Any, **kwargs: Any) -> Any:
            return guarded.run(args, kwargs)

        async def arun(*args: Any, **kwargs: Any) -> Any:
            return await guarded.arun(args, kwargs)

        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        return cast(F, functools.wraps(function)(arun if is_async else run))

    return decorate if tool is None else decorate(tool)


class _Guarded:
    def __init__(
        self,
        function: Callable[..., Any],
        session: Session | None,
        timeout: float | None,
        name: str | None,
        ignore: Collection[str],
        on_nudge: OnNudge,
    ) -> None:
        self._function = function
        self._session = session
        self._timeout = timeout
        self._on_nudge = on_nudge
        inner = function.func if isinstance(function, functools.partial) else function
        self._name = name or str(getattr(inner, "__name__", type(inner).__name__))
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._rest = next((n for n, p in parameters.items() if p.kind is p.VAR_KEYWORD), None)
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        if not self._rest and (unknown := self._ignored - parameters.keys()):
            raise ConfigError(f"{self._name} has no parameter {min(unknown)} to ignore")
        self._ignored |= {"self", "cls"}.intersection(list(parameters)[:1])
        self._warned = False

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        visit = self._visit(args, kwargs)
        if visit is None:
            return self._call(args, kwargs)
        try:
            if visit.ask():
                with visit:
                    visit.result = self._call(args, kwargs)
        finally:
            if visit.leave():
                visit.report()
        return visit.outcome(self._on_nudge)

    async def arun(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        visit = self._visit(args, kwargs)
        if visit is None:
            return await self._acall(args, kwargs)
        try:
            # Let the calls gathered with this one begin: a quick thread may not make us yield.
            await asyncio.sleep(0)
            if await asyncio.to_thread(visit.ask):
                with visit:
                    visit.result = await self._acall(args, kwargs)
        finally:
            if visit.leave():
                await asyncio.to_thread(visit.report)
        return visit.outcome(self._on_nudge)

    def _visit(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Visit | None:
        given = (value for value in (*args, *kwargs.values()) if isinstance(value, Session))
        session = self._session or next(given, None) or current_session()
        if session is not None:
            return Visit(session, ToolCall(name=self._name, arguments=self._named(args, kwargs)))
        if not self._warned:
            self._warned = True
            log.warning(
                "The tool %s runs unguarded: no session is in reach. Call it inside "
                "`with session:` in the same thread, or pass the session.",
                self._name,
            )
        return None

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments as a model would spell them: by name, and without defaults."""
        try:
            named = self._signature.bind(*args, **kwargs).arguments
            if self._rest:
                named.update(named.pop(self._rest, {}))
        except TypeError:  # The tool will raise it too, and wrong calls can be a loop.
            named = dict(zip(self._signature.parameters, args, strict=False)) | kwargs
        return {
            name: value
            for name, value in named.items()
            if name not in self._ignored and not isinstance(value, Session)
        }

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._timeout is None:
            return self._function(*args, **kwargs)
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(self._function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        # Not a pool, whose threads a hung tool would use up and the interpreter waits for at exit.
        thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
        thread.start()
        thread.join(self._timeout)
        if not future.done():
            raise self._too_slow()
        return future.result()

    async def _acall(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        running: Awaitable[Any] = self._function(*args, **kwargs)
        if self._timeout is None:
            return await running
        try:
            async with asyncio.timeout(self._timeout) as limit:
                return await running
        except TimeoutError:
            if limit.expired():
                raise self._too_slow() from None
            raise

    def _too_slow(self) -> TimeoutError:
        return TimeoutError(f"{self._name} gave no result within {self._timeout:g} seconds")
