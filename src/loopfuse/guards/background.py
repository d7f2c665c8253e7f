"""A bounded queue with a thread of its own, which survives a fork and is flushed at exit."""

import atexit
import logging
import multiprocessing
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

log = logging.getLogger("loopfuse")
T = TypeVar("T")

MOST_WAITING = 256
#: The longest that all queues together delay the end of the process.
EXIT_SECONDS = 5.0

_OPEN: set["BackgroundQueue[Any]"] = set()


class BackgroundQueue(Generic[T]):
    """``periodic`` is asked for an item every ``period`` seconds, and once more at the end."""

    def __init__(
        self,
        send: Callable[[T], object],
        periodic: Callable[[], T | None],
        period: float | None,
    ) -> None:
        self._send = send
        self._periodic = periodic
        self._period = period
        self._reset()
        _OPEN.add(self)

    def _reset(self) -> None:
        """Also runs in a forked child, which has no thread and must not send the parent's items."""
        self.dropped = 0
        self._waiting: deque[T] = deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._closed = False

    def start(self) -> None:
        """Start the thread on first use, so that a server's parent process forks without one."""
        if self._thread is None:
            with self._changed:
                if self._thread is None:
                    self._thread = threading.Thread(target=self._work, name="loopfuse", daemon=True)
                    self._thread.start()
                    if multiprocessing.parent_process():  # Such a child may skip exit handlers.
                        threading.Thread(target=_close_at_end, daemon=False).start()

    def put(self, item: T | None) -> None:
        if item is None:
            return
        self.start()
        with self._changed:
            if len(self._waiting) < MOST_WAITING:
                self._waiting.append(item)
                self._changed.notify_all()
                return
            self.dropped += 1
        if self.dropped % 1000 == 1:
            log.warning("Alerts come faster than they are sent; %d dropped so far.", self.dropped)

    def flush(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._waiting, timeout)

    def close(self, timeout: float) -> bool:
        _OPEN.discard(self)
        if self._period and not self._closed:
            self.put(self._periodic())
        done = self.flush(timeout)
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if not done:
            log.warning("Time ran out with %d alerts unsent.", len(self._waiting))
        return done

    def _work(self) -> None:
        due = self._period and time.monotonic() + self._period
        while True:
            with self._changed:
                pause = due and due - time.monotonic()
                self._changed.wait_for(lambda: self._waiting or self._closed, pause)
                if self._closed:
                    return
                # This holds the lock, so that ``close`` cannot miss the periodic item.
                if self._period and due and time.monotonic() >= due:
                    due = time.monotonic() + self._period
                    self.put(self._periodic())
            if self._waiting:
                try:
                    self._send(self._waiting[0])
                except BaseException:  # SystemExit too, which would silently end this thread.
                    log.exception("An alert's callback raised.")
                with self._changed:
                    self._waiting.popleft()  # Removed after sending, so that ``flush`` waits.
                    self._changed.notify_all()


@atexit.register
def _close_all() -> None:
    deadline = time.monotonic() + EXIT_SECONDS
    for queue in list(_OPEN):
        queue.close(max(deadline - time.monotonic(), 0))


def _close_at_end() -> None:
    threading.main_thread().join()
    _close_all()


def _reset_all() -> None:
    for queue in _OPEN:
        queue._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
