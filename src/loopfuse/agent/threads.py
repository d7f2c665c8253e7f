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
_Jobs = SimpleQueue[Callable[[], None] | None]

# Has ``jobs`` on the threads that ``run_sync`` runs its event loops in.
_this_thread = threading.local()


def run_sync(work: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine. It gets its own thread, as this one may have a loop running."""
    jobs: _Jobs = SimpleQueue()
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
    """The sync version of an async function."""

    @wraps(function)
    def wait(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(function(*args, **kwargs))

    return wait


async def call_user_function(function: Callable[..., object], *arguments: object) -> object:
    """Call a user's function, sync or async, on ``run_sync``'s calling thread or a new one.

    A tool may hold something that only works on the thread that made it, as SQLite does.
    """
    jobs = getattr(_this_thread, "jobs", None)
    result = await call_in_thread(partial(function, *arguments), jobs)
    return await result if inspect.isawaitable(result) else result


async def call_in_thread(function: Callable[[], T], jobs: _Jobs | None = None) -> T:
    """Call a blocking function on the thread that serves ``jobs``, or else on a new one.

    The event loop's default executor is small, and is needed for the sessions' own work.
    """
    # The outcome has its own future, since an asyncio future given a StopIteration never finishes.
    done, outcome = Future[None](), Future[T]()
    context = contextvars.copy_context()
    passed_on = Exception if jobs else BaseException  # ``run_sync`` must see a Ctrl-C itself.

    def job() -> None:
        if done.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(function))
            except passed_on as error:
                outcome.set_exception(error)
            done.set_result(None)

    if jobs:
        jobs.put(job)
    else:
        threading.Thread(target=job, daemon=True).start()
    await asyncio.wrap_future(done)
    return outcome.result()
