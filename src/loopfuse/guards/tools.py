"""The decorator that checks and records a tool's calls in a session."""

import asyncio
import contextvars
import functools
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar, Unpack, cast, overload

from loopfuse._session.scopes import ToolScope, inside, tools_of
from loopfuse.errors import ConfigError
from loopfuse.guards.calls import GuardedCall
from loopfuse.session import Session, current_session
from loopfuse.step import ToolCall

log = logging.getLogger("loopfuse")

F = TypeVar("F", bound=Callable[..., Any])
OnNudge = Callable[[Any, str], Any]


def add_nudge(result: Any, message: str) -> Any:
    """Add a nudge to a string or a dict. Changing any other type could break the caller."""
    if type(result) is str:
        return f"{result}\n\n{message}"
    return {**result, "loopfuse": message} if type(result) is dict else result


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class _Options(TypedDict, total=False):
    session: Session | None
    timeout: float | None
    name: str | None
    ignore: Collection[str]
    on_nudge: OnNudge


@overload
def guard(tool: F, /, **options: Unpack[_Options]) -> F: ...
@overload
def guard(**options: Unpack[_Options]) -> Callable[[F], F]: ...
def guard(
    tool: Callable[..., Any] | None = None,
    /,
    *,
    session: Session | None = None,
    timeout: float | None = None,
    name: str | None = None,
    ignore: Collection[str] = (),
    on_nudge: OnNudge = add_nudge,
) -> Any:
    """Check each call of a sync or async tool before it runs, and record it afterwards.

    A pointless repeat is not run, and returns a sentence for the model. Once the session is
    stopped, a call raises ``LoopDetected``. A call that did run always returns its result.

    The session is ``session``, or else one among the arguments, or else that of the enclosing
    ``with session:``. With none, the tool runs unguarded and a warning is logged once.
    A session that is used inside the tool is a sub-agent of that one.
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
        guarded = _GuardedTool(function, session, timeout, name, ignore, on_nudge)

        def run(*args: Any, **kwargs: Any) -> Any:
            return guarded.run(args, kwargs)

        async def arun(*args: Any, **kwargs: Any) -> Any:
            return await guarded.arun(args, kwargs)

        return cast(F, functools.wraps(function)(arun if is_async(function) else run))

    return decorate if tool is None else decorate(tool)


@dataclass
class _GuardedTool:
    function: Callable[..., Any]
    session: Session | None
    timeout: float | None
    name: str | None
    ignore: Collection[str]
    on_nudge: OnNudge

    def __post_init__(self) -> None:
        function, ignore = self.function, self.ignore
        inner = function.func if isinstance(function, functools.partial) else function
        self._name = self.name or str(getattr(inner, "__name__", type(inner).__name__))
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        self._rest = next((n for n, p in parameters.items() if p.kind is p.VAR_KEYWORD), None)
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        if not self._rest and (unknown := self._ignored - parameters.keys()):
            raise ConfigError(f"{self._name} has no parameter {min(unknown)} to ignore")
        self._ignored |= {"self", "cls"}.intersection(list(parameters)[:1])
        self._warned = False

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self._begin(args, kwargs)
        if call is None:
            return self._call(None, args, kwargs)
        try:
            if call.check():
                with call:
                    call.result = self._call(call.session, args, kwargs)
        finally:
            if call.finish():
                call.record()
        return call.outcome(self.on_nudge)

    async def arun(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self._begin(args, kwargs)
        if call is None:
            return await self._acall(args, kwargs)
        try:
            # Yield once, so that calls gathered with this one begin and are part of its step.
            await asyncio.sleep(0)
            if await asyncio.to_thread(call.check):
                with call, inside(ToolScope(call.session)):
                    call.result = await self._acall(args, kwargs)
        finally:
            if call.finish():
                await asyncio.to_thread(call.record)
        return call.outcome(self.on_nudge)

    def _begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> GuardedCall | None:
        given = (value for value in (*args, *kwargs.values()) if isinstance(value, Session))
        chosen = self.session or next(given, None)
        if session := chosen or current_session():
            call = ToolCall(name=self._name, arguments=self._arguments(args, kwargs))
            # An adapter reports its tools' calls, and the guarded functions in them are no steps.
            reported = any(
                scope.reported and (chosen is None or self._name in scope.reported())
                for scope in tools_of(session)
            )
            return GuardedCall(session, call, judged=not reported)
        if not self._warned:
            self._warned = True
            log.warning(
                "The tool %s runs unguarded: no session is in reach. Call it inside "
                "`with session:` in the same thread, or pass the session.",
                self._name,
            )
        return None

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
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

    def _call(self, session: Session | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def run() -> Any:
            with inside(ToolScope(session)):  # It lasts as long as the tool, even past a timeout.
                return self.function(*args, **kwargs)

        if self.timeout is None:
            return run()
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(run())
            except BaseException as error:
                future.set_exception(error)

        # In a pool, hung tools would use up the threads and block the interpreter's exit.
        thread = threading.Thread(target=contextvars.copy_context().run, args=[work], daemon=True)
        thread.start()
        thread.join(self.timeout)
        if not future.done():
            raise self._timeout_error()
        return future.result()

    async def _acall(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        running: Awaitable[Any] = self.function(*args, **kwargs)
        if self.timeout is None:
            return await running
        try:
            async with asyncio.timeout(self.timeout) as limit:
                return await running
        except TimeoutError:
            if limit.expired():
                raise self._timeout_error() from None
            raise

    def _timeout_error(self) -> TimeoutError:
        return TimeoutError(f"{self._name} gave no result within {self.timeout:g} seconds")
