"""Run async code from sync code, while the user's sync functions stay on the user's thread."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial, wraps
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# Has ``jobs`` on the threads that ``block_on`` runs its event loops in.
_this_thread = threading.local()


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine. It gets its own thread, as this one may have a loop running."""
    jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
    cancel: Future[Callable[[], object]] = Future()

    async def main() -> T:
        _this_thread.jobs = jobs
        task = asyncio.create_task(work)
        cancel.set_result(partial(task.get_loop().call_soon_threadsafe, task.cancel))
        return await task

    with ThreadPoolExecutor(1, "loopfuse-agent") as pool:
        outcome = pool.submit(contextvars.copy_context().run, asyncio.run, main())
        outcome.add_done_callback(lambda _: jobs.put(None))
        try:
            while job := jobs.get():
                job()
        except BaseException:  # Ctrl-C must not leave the agent spending in the background.
            with suppress(RuntimeError):  # The loop has just closed.
                cancel.result()()
            raise
        return outcome.result()


def blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The sync twin of an async function."""

    @wraps(function)
    def wait(*args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(function(*args, **kwargs))

    return wait


async def call_either(function: Callable[..., object], *arguments: object) -> object:
    """Call a user's function, sync or async, on the thread in ``block_on`` or else on a new one.

    A tool may hold something that only works on the thread that made it, as SQLite does.
    """
    jobs, call = getattr(_this_thread, "jobs", None), partial(function, *arguments)
    result = await (_call(call, jobs.put, Exception) if jobs else call_apart(call))
    return await result if inspect.isawaitable(result) else result


async def call_apart(function: Callable[[], T]) -> T:
    """Call a function that may wait for long, or for the event loop, on a thread of its own.

    The loop's few workers do the judging, so many runs at once would leave none for it.
    """
    return await _call(
        function, lambda job: threading.Thread(target=job, daemon=True).start(), BaseException
    )


async def _call(
    function: Callable[[], T],
    start: Callable[[Callable[[], None]], object],
    passed_on: type[BaseException],
) -> T:
    # Apart, because an asyncio future never finishes if it is given a StopIteration.
    done, outcome = Future[None](), Future[T]()
    context = contextvars.copy_context()

    def job() -> None:
        if done.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(function))
            except passed_on as error:
                outcome.set_exception(error)
            done.set_result(None)

    start(job)
    await asyncio.wrap_future(done)
    return outcome.result()
