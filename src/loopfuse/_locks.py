"""A lock that a forked child can take, whichever thread held it in the parent."""

import os
import threading
import weakref

_ALL: "weakref.WeakSet[ForkSafeLock]" = weakref.WeakSet()


class ForkSafeLock:
    """Use ``with guard.lock:``, and never keep ``lock`` itself."""

    __slots__ = ("__weakref__", "lock")

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _ALL.add(self)


def _renew() -> None:
    for guard in _ALL:
        guard.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)
