"""The base of all framework adapters: their shared options, and the choice of a run's session."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Generic, TypeVar

from loopfuse._locks import ForkSafeLock
from loopfuse._session import scopes
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError
from loopfuse.integrations import resume
from loopfuse.integrations.monitor import RunMonitor
from loopfuse.integrations.resume import RunState
from loopfuse.session import Session

C = TypeVar("C")
M = TypeVar("M")

_default: Detector | None = None
_loading = ForkSafeLock()


def default_detector() -> Detector:
    """The detector of all integrations that are given none, made with the first of them."""
    global _default
    if _default is None:
        with _loading.lock:
            _default = _default or Detector()
    return _default


class Adapter(Generic[C, M]):
    """``C`` is the type of a run's context in the framework, and ``M`` that of its models.

    ``fallback`` answers from a nudge until the next human turn. ``session`` and ``client`` are
    values, or functions of the context.
    """

    #: Whether runs that overlap share their conversation's session. If not, only the first gets it.
    shares_conversations = False

    def __init__(
        self,
        detector: Detector | None = None,
        *,
        fallback: M | str | None = None,
        session: Session | str | Callable[[C], Session | str | None] | None = None,
        client: str | Callable[[C], str | None] | None = None,
    ) -> None:
        if not isinstance(detector, Detector | None):
            got = type(detector).__name__
            raise ConfigError(f"expected a Detector, not {got}; a Config goes in Detector(config)")
        self.detector = detector or default_detector()  # A missing model must fail at start-up.
        self._session, self._client = session, client
        self.fallback = self.load_model(fallback) if isinstance(fallback, str) else fallback

    def load_model(self, name: str) -> Any:
        """The framework's model for a name. By default, the name itself."""
        return name

    def start(
        self, context: C, *, conversation_id: str | None = None, resume_key: Hashable = None
    ) -> RunMonitor:
        """Begin a run, or continue the one that was saved under ``resume_key``.

        Its session is the ``session`` option, the conversation's, the earlier run's, or a new one.
        A run in a tool never gets the session of that tool: it is a sub-agent.
        """
        detector = self.detector
        earlier = resume.load((weakref.ref(detector), resume_key), take=True)
        if earlier and not earlier.ended and (session := earlier.session()):
            return RunMonitor(detector, session, earlier)
        scopes.begin_run()
        chosen, client = _resolve(self._session, context), _resolve(self._client, context)
        if (name := conversation_id if chosen is None else chosen) is not None:
            session = name if isinstance(name, Session) else detector.session(name, client=client)
            state = _state_for(session, earlier, named=True)
            shared = chosen is not None or self.shares_conversations
            if not scopes.tools_of(session) and (shared or resume.claim(session, state)):
                return RunMonitor(detector, session, state)
        last = earlier.session() if earlier and not earlier.named else None
        session = detector.session(last.id if last and not last.closed else None, client=client)
        return RunMonitor(detector, session, _state_for(session, earlier, named=False))

    def find(self, resume_key: Hashable) -> RunMonitor | None:
        """The monitor that was saved under a key, for a hook that cannot be handed it."""
        state = resume.load((weakref.ref(self.detector), resume_key), take=False)
        session = state and state.session()
        return RunMonitor(self.detector, session, state) if state and session else None


def _state_for(session: Session, earlier: RunState | None, *, named: bool) -> RunState:
    if earlier and earlier.session() is session:
        return replace(earlier, named=named, ended=False)
    return RunState(weakref.ref(session), named)


def _resolve(option: Any, context: object) -> Any:
    return option(context) if callable(option) else option
