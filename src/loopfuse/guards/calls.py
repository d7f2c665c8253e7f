"""Check and record one call of a guarded tool. Calls that overlap are reported as one step."""

import traceback
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from loopfuse._locks import ForkSafeLock
from loopfuse._values.nudges import without_nudge
from loopfuse._values.placeholders import unreadable
from loopfuse.guards.opaque import OpaqueArguments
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
class _ToolActivity:
    running: int = 0
    finished: list[ToolCall] = field(default_factory=list)
    """Calls that are recorded once all the calls that overlap with them have finished."""
    counts: dict[str, Counter[str]] = field(default_factory=dict)
    opaque: OpaqueArguments = field(default_factory=OpaqueArguments)


_GUARD = ForkSafeLock()


def tool_counts(session: Session) -> dict[str, Counts]:
    """The calls that guarded tools got in a session, in this process, by tool."""
    with _GUARD.lock:
        counts = session.notes.get(_ToolActivity, _ToolActivity()).counts
        return {tool: Counts(**counted) for tool, counted in counts.items()}


class GuardedCall:
    """In order: ``check``, run the tool inside ``with``, ``finish``, ``record``, ``outcome``.

    Only ``check`` and ``record`` use the session, and so may take time. A call that is not
    ``judged`` is only counted.
    """

    def __init__(self, session: Session, call: ToolCall, *, judged: bool) -> None:
        self.result: Any = None
        self.session = session
        self._judged = judged
        self._call = call
        self._finished: ToolCall | None = None
        self._error: Exception | None = None
        self._verdict: Verdict | None = None
        self._ran = False
        self._counted = ["calls"]
        with _GUARD.lock:
            self._activity = activity = session.notes.setdefault(_ToolActivity, _ToolActivity())
            activity.running += 1
            # This call may depend on those that have finished, so their step ends here. Otherwise
            # one long call, such as a sub-agent, would make one step of all the calls during it.
            self._unrecorded, activity.finished = activity.finished, []

    def check(self) -> bool:
        """Whether to run the tool."""
        self.record()
        if not self._judged:
            return True
        self._call = self._activity.opaque.named(self._call)
        verdict = self.session.check(self._call)
        if verdict.action is Action.CONTINUE:
            return True
        self._counted.append("blocked" if verdict.enforced else "would_block")
        if not verdict.enforced:
            return True
        if verdict.action is Action.STOP:
            if self.session.verdict.action is not Action.STOP:
                # The stop holds and reaches subscribers only once a call is recorded.
                self._set_outcome(result=MARK)
            raise LoopDetected(verdict)
        self.result = verdict.message
        self._set_outcome(result=verdict.message)
        return False

    def __enter__(self) -> None:
        self._ran = True

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if error is None:
            self._set_outcome(result=_recordable(self.result))
        elif isinstance(error, Exception):  # A call that is cancelled has no outcome to judge.
            self._error = error
            self._counted.append("failed")
            self._set_outcome(error="".join(traceback.format_exception_only(error)).strip())
        return self._error is not None

    def finish(self) -> bool:
        """Whether this call completes a step, which it must then record."""
        activity = self._activity
        with _GUARD.lock:
            activity.counts.setdefault(self._call.name, Counter()).update(self._counted)
            activity.running -= 1
            if self._finished:
                activity.finished.append(self._finished)
            if not activity.running:
                self._unrecorded, activity.finished = self._unrecorded + activity.finished, []
        return bool(self._unrecorded)

    def record(self) -> None:
        with _GUARD.lock:
            calls, self._unrecorded = self._unrecorded, []
        if calls:
            verdict = self.session.record(*calls)
            if isinstance(self._error, LoopDetected):  # A sub-agent may have spent the budget.
                verdict = self.session.over_budget() or verdict
            if verdict.enforced and verdict.action is not Action.CONTINUE:
                self._verdict = verdict

    def outcome(self, on_nudge: Callable[[Any, str], Any]) -> Any:
        """Return or raise what the caller gets. If the tool ran, a stop waits for the next call."""
        verdict = self._verdict
        has_outcome = self._ran and not isinstance(self._error, LoopDetected)
        if verdict and verdict.action is Action.STOP and not has_outcome:
            raise LoopDetected(verdict)
        nudge = verdict.message if verdict and verdict.action is Action.NUDGE else ""
        if self._error is not None:
            if nudge:
                _add_to_error(self._error, nudge)
            raise self._error
        return on_nudge(self.result, nudge) if nudge and self._ran else self.result

    def _set_outcome(self, **outcome: object) -> None:
        if self._judged:
            self._finished = self._call.model_copy(update=outcome)


def _recordable(result: object) -> object:
    """A result as a session takes it, where ``None`` means that none has come."""
    if isinstance(result, Iterator | AsyncIterator | Awaitable):
        return unreadable(result)  # Reading it would take it from the caller.
    return "None" if result is None else result


def _add_to_error(error: Exception, nudge: str) -> None:
    """Prefer the message to a note, since agent loops show the model only ``str(error)``."""
    if len(error.args) == 1 and type(error).__str__ is Exception.__str__:
        text = error.args[0]
        if isinstance(text, str):
            error.args = (f"{without_nudge(text).rstrip()}\n\n{nudge}",)
            return
    error.add_note(nudge)
