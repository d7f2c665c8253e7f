"""Run async code from sync code, while the user's sync functions stay on the user's thread."""

import asyncio
import contextvars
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


async def call_sync(function: Callable[[], T]) -> T:
    """Call a blocking function on the thread that waits in ``block_on``, or else in a worker.

    A tool may hold something that only works on the thread that made it, as SQLite does.
    """
    jobs = getattr(_this_thread, "jobs", None)
    if jobs is None:
        return await asyncio.to_thread(function)
    future: Future[T] = Future()
    context = contextvars.copy_context()

    def job() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(function))
            except Exception as error:
                future.set_exception(error)

    jobs.put(job)
    return await asyncio.wrap_future(future)
