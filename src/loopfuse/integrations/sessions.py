"""Choose the session of a run, and find it again when the conversation goes on.

A run leaves a ticket, made from its last reply. Whoever comes with that reply in its history takes
the ticket and continues the session. Only one can, so forks and sub-agents get their own.
"""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from loopfuse._locks import ForkSafeLock
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError
from loopfuse.integrations.watch import Watch
from loopfuse.session import Session

C = TypeVar("C")
SessionChoice = Session | str | Callable[[C], Session | str | None] | None
ClientChoice = str | Callable[[C], str | None] | None

#: Runs that have ended and can still be continued, for each detector.
_MOST_ENDED = 1000

_default: Detector | None = None
_loading = ForkSafeLock()
_guard = ForkSafeLock()


def default_detector() -> Detector:
    """The detector of all integrations that are given none, made on first use."""
    global _default
    if _default is None:
        with _loading.lock:
            _default = _default or Detector()
    return _default


class _Tickets:
    """Kept by detector, since many applications build a new agent for each request."""

    def __init__(self) -> None:
        self.running: OrderedDict[Hashable, Watch] = OrderedDict()
        self.ended: OrderedDict[Hashable, Watch] = OrderedDict()
        self.threads: weakref.WeakValueDictionary[str, Watch] = weakref.WeakValueDictionary()


_TICKETS: weakref.WeakKeyDictionary[Detector, _Tickets] = weakref.WeakKeyDictionary()


class Sessions(Generic[C]):
    """The options that all adapters share. ``C`` is what a framework knows about a run."""

    def __init__(
        self, detector: Detector | None, session: SessionChoice[C], client: ClientChoice[C]
    ) -> None:
        if not isinstance(detector, Detector | None):
            given = type(detector).__name__
            raise ConfigError(
                f"expected a Detector, not {given}; a Config goes in Detector(config)"
            )
        self._detector = detector
        self._session = session
        self._client = client

    @property
    def detector(self) -> Detector:
        return self._detector or default_detector()

    def open(
        self, context: C, earlier: Watch | None, thread: str | None, *, alone: bool = False
    ) -> Watch:
        """The watch of a run, given what its ticket led to and the framework's name for its thread.

        With ``alone``, a run that starts while another is on the thread gets a session of its own.
        """
        if earlier and not earlier.ended:
            return earlier
        detector, chosen = self.detector, _choose(self._session, context)
        client = _choose(self._client, context)
        if chosen is None and thread is not None and alone:
            watch = Watch(detector.session(thread, client=client), named=True)
            with _guard.lock:
                threads = self._tickets(detector).threads
                if (other := threads.get(thread)) is None or other.ended:
                    threads[thread] = watch = _continued(earlier, watch)
                    return watch
        elif (name := thread if chosen is None else chosen) is not None:
            session = name if isinstance(name, Session) else detector.session(name, client=client)
            return _continued(earlier, Watch(session, named=True))
        restored = detector.restore(earlier.snapshot) if earlier and earlier.snapshot else None
        session = detector.session(restored.id if restored else None, client=client)
        local = detector.store is None
        return _continued(earlier, Watch(session, named=False, local=local))

    def find(self, ticket: Hashable, *, take: bool = True) -> Watch | None:
        detector = self.detector
        with _guard.lock:
            tickets = self._tickets(detector)
            for table in (tickets.running, tickets.ended):
                if ticket in table:
                    return table.pop(ticket) if take else table[ticket]
        return None

    def leave(self, ticket: Hashable, watch: Watch) -> None:
        """Keep a watch for whoever comes with the ticket."""
        detector = self.detector
        with _guard.lock:
            tickets = self._tickets(detector)
            table = tickets.ended if watch.ended else tickets.running
            table[ticket] = watch
            most = _MOST_ENDED if watch.ended else detector.config.max_sessions
            abandoned = table.popitem(last=False)[1] if len(table) > most else None
        if abandoned and not (abandoned.named or abandoned.ended):
            abandoned.session.close()

    def end(self, ticket: Hashable | None, watch: Watch) -> None:
        watch.end()
        if ticket is not None:
            self.leave(ticket, watch)

    @staticmethod
    def _tickets(detector: Detector) -> _Tickets:
        return _TICKETS.get(detector) or _TICKETS.setdefault(detector, _Tickets())


def _choose(choice: Any, context: object) -> Any:
    return choice(context) if callable(choice) else choice


def _continued(earlier: Watch | None, new: Watch) -> Watch:
    if earlier is None or earlier.session.id != new.session.id:
        return new
    earlier.reopen(new.session)
    return earlier
