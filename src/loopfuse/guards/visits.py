"""One guarded call's dealings with its session. Calls that overlap are reported as one step."""

import traceback
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from loopfuse._locks import ForkSafeLock
from loopfuse.session import Session
from loopfuse.step import ToolCall
from loopfuse.verdict import MARK, Action, LoopDetected, Verdict


@dataclass(frozen=True, slots=True)
class Counts:
    """What became of one tool's calls."""

    calls: int = 0
    """All of them, whether they ran or not."""
    blocked: int = 0
    """Not run: a pointless repeat, a tool at rest, or a stopped session."""
    would_block: int = 0
    """Run only because the session is watch-only."""
    failed: int = 0
    """Raised an exception or timed out."""


@dataclass(slots=True)
class _Traffic:
    running: int = 0
    finished: list[ToolCall] = field(default_factory=list)
    """Calls that wait for those that they overlap with."""
    counts: dict[str, Counter[str]] = field(default_factory=dict)


_TRAFFIC: WeakKeyDictionary[Session, _Traffic] = WeakKeyDictionary()
_GUARD = ForkSafeLock()


def tool_counts(session: Session) -> dict[str, Counts]:
    """The calls that guarded tools got in a session, in this process, by tool."""
    with _GUARD.lock:
        counts = _TRAFFIC.get(session, _Traffic()).counts
        return {tool: Counts(**counted) for tool, counted in counts.items()}


class Visit:
    """In order: ``ask``, run the tool inside ``with``, ``leave``, ``report``, ``outcome``.

    Only ``ask`` and ``report`` use the session, and so may take time.
    """

    def __init__(self, session: Session, call: ToolCall) -> None:
        self.result: Any = None
        self._session = session
        self._call = call
        self._finished: ToolCall | None = None
        self._error: Exception | None = None
        self._verdict: Verdict | None = None
        self._ran = False
        self._counted = ["calls"]
        with _GUARD.lock:
            self._traffic = traffic = _TRAFFIC.get(session) or _Traffic()
            _TRAFFIC[session] = traffic
            traffic.running += 1
            # This call may follow from those that have finished, so their step ends here. Else
            # one long call, such as a sub-agent, would hide all that happens meanwhile.
            self._due, traffic.finished = traffic.finished, []

    def ask(self) -> bool:
        """Whether to run the tool."""
        self.report()
        verdict = self._session.check(self._call)
        if verdict.action is Action.CONTINUE:
            return True
        self._counted.append("blocked" if verdict.enforced else "would_block")
        if not verdict.enforced:
            return True
        if verdict.action is Action.STOP:
            if self._session.verdict.action is not Action.STOP:
                self._finish(result=MARK)  # Only a reported call makes the stop hold, and be heard.
            raise LoopDetected(verdict)
        self.result = verdict.message
        self._finish(result=verdict.message)
        return False

    def __enter__(self) -> None:
        self._ran = True

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if error is None:
            self._finish(result=_answer(self.result))
        elif isinstance(error, Exception):  # A call that is cancelled has no outcome to judge.
            self._error = error
            self._counted.append("failed")
            self._finish(error="".join(traceback.format_exception_only(error)).strip())
        return self._error is not None

    def leave(self) -> bool:
        """Whether this call completes a step, which it must then report."""
        traffic = self._traffic
        with _GUARD.lock:
            traffic.counts.setdefault(self._call.name, Counter()).update(self._counted)
            traffic.running -= 1
            if self._finished:
                traffic.finished.append(self._finished)
            if not traffic.running:
                self._due, traffic.finished = self._due + traffic.finished, []
        return bool(self._due)

    def report(self) -> None:
        with _GUARD.lock:
            calls, self._due = self._due, []
        if calls:
            verdict = self._session.record(*calls)
            if verdict.enforced and verdict.action is not Action.CONTINUE:
                self._verdict = verdict

    def outcome(self, on_nudge: Callable[[Any, str], Any]) -> Any:
        """Return or raise what the caller gets. After a call that ran, a stop meets the next."""
        verdict = self._verdict
        if verdict and verdict.action is Action.STOP and not self._ran:
            raise LoopDetected(verdict)
        nudge = verdict.message if verdict and verdict.action is Action.NUDGE else ""
        if self._error is not None:
            if nudge:
                _add_to_error(self._error, nudge)
            raise self._error
        return on_nudge(self.result, nudge) if nudge and self._ran else self.result

    def _finish(self, **outcome: object) -> None:
        self._finished = self._call.model_copy(update=outcome)


def _answer(result: object) -> object:
    """A result as a session takes it, where ``None`` means that none has come."""
    if isinstance(result, Iterator | AsyncIterator | Awaitable):
        return None  # Reading it would take it from the caller.
    return "None" if result is None else result


def _add_to_error(error: Exception, nudge: str) -> None:
    """Agent loops show the model ``str(error)``, which leaves notes out."""
    if len(error.args) == 1 and type(error).__str__ is Exception.__str__:
        text = error.args[0]
        if isinstance(text, str):
            error.args = (f"{text.partition(MARK)[0].rstrip()}\n\n{nudge}",)
            return
    error.add_note(nudge)
