"""The hooks that every framework has, and what they do with a session."""

import asyncio
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from loopfuse._locks import ForkSafeLock
from loopfuse._session.scopes import ToolScope, inside
from loopfuse.detector import Detector
from loopfuse.integrations import resume
from loopfuse.integrations.history import refusal
from loopfuse.integrations.nudges import nudged_end
from loopfuse.session import Session
from loopfuse.step import Step, Usage
from loopfuse.transcripts.usage import served_by
from loopfuse.verdict import Action, Kind, Verdict

M = TypeVar("M")

_MOST_NUDGES = 64
_GUARD = ForkSafeLock()

#: After this many, a message that answers each stop at once is taken for a program's.
_MOST_RETRIES = 4


class RunMonitor:
    """Follows one run of an agent. Made by ``Adapter.start``.

    ``before_model``, ``judge`` and ``end`` may block, so async code calls them in a thread.
    """

    def __init__(self, detector: Detector, session: Session, state: resume.RunState) -> None:
        self._detector, self.session, self._state = detector, session, state
        self.named = state.named
        """The caller or the conversation named the session, so it stays open after the run."""
        self.base_url: object = None
        """Where the current request goes, for a framework whose replies do not say."""

    def before_model(self, prompts: Iterable[str] = ()) -> Verdict | None:
        """Judge the last reply, and report the user messages since. Returns a stop, if any."""
        state = self._state
        verdict, unseen, state.unseen_stop = self.judge(), state.unseen_stop, None
        for prompt in prompts:
            if prompt not in state.prompts:  # A request may be retried.
                state.prompts.append(prompt)
                if self.session.hear(prompt):
                    state.needs_fallback, state.stops, state.retries, unseen = False, 0, 0, None
                elif state.stops and state.retries < _MOST_RETRIES:
                    state.stops, state.retries = 0, state.retries + 1
        # Feeding no messages returns a stop that still holds, or that of a spent budget.
        verdict = verdict or self.session.feed([])
        verdict = unseen if unseen and state.prompts else verdict
        if not verdict.enforced or verdict.action is not Action.STOP:
            return None
        state.stops += 1
        state.nudge, state.prompts = None, []
        return verdict

    def after_reply(self, step: Step) -> None:
        """Report a model's reply. It is judged later, together with the results of its calls."""
        if self.base_url:
            step = step.model_copy(update={"usage": served_by(step.usage, None, self.base_url)})
        self._state.reply, self._state.calls, self._state.prompts = step, list(step.calls), []

    def before_tool(self, call: object) -> str | None:
        """The text to use as a call's result instead of running it; ``None`` to run it."""
        return refusal(self.session, call)

    async def abefore_tool(self, call: object) -> str | None:
        """``before_tool``, in a thread only if it could wait for a store or for another run."""
        if self.named or self._detector.store is not None:
            return await asyncio.to_thread(self.before_tool, call)
        return self.before_tool(call)

    def running_tool(self) -> AbstractContextManager[ToolScope]:
        """Run each tool in this block, so that the sessions used in it are sub-agents."""
        return inside(self.bind(ToolScope(None)))

    def bind(self, scope: ToolScope) -> ToolScope:
        """Make a scope that of this run's tools, for a framework that must enter it earlier."""
        scope.reported = lambda: [call.name for call in self._state.calls]
        scope.before_delegating, scope.session = self.charge_reply, self.session
        return scope

    def charge_reply(self) -> None:
        """Count the last reply's tokens now, ahead of its step."""
        state = self._state
        with _GUARD.lock:  # Parallel tools may get here together.
            if not ((reply := state.reply) and reply.usage and reply.usage.tokens):
                return
            state.reply = reply.model_copy(update={"usage": Usage()})
        self.session.charge(reply.usage, reply.model)

    def after_tool(self, call_id: str | None, result: Any, error: bool | str | None = None) -> None:
        """Report the result of one of the reply's calls. A second result for it is ignored."""
        for n, call in enumerate(self._state.calls):
            if call.id == call_id and call.result is None:
                outcome = {"result": "" if result is None else result, "error": error}
                self._state.calls[n] = call.model_copy(update=outcome)
                return

    def end(self, resume_key: Hashable = None) -> None:
        """Count the last reply, and suspend the session unless it is named. Safe to repeat."""
        state = self._state
        if not state.ended:
            state.ended = True
            try:
                if not self.awaits_results:
                    verdict = self.judge()
                    if verdict and verdict.action is Action.STOP and verdict.kind is not Kind.CHANT:
                        state.unseen_stop = verdict
                else:  # The results may still come, after an approval, but the tokens are spent.
                    self.charge_reply()
            finally:
                if not self.named:
                    self.session.suspend()
        self.save(resume_key)

    def save(self, resume_key: Hashable) -> None:
        """Let ``Adapter.start`` and ``Adapter.find`` reach this run by a key."""
        if resume_key is not None:
            resume.save(self.session, (weakref.ref(self._detector), resume_key), self._state)

    def judge(self) -> Verdict | None:
        """Judge the last reply now, if that has not been done."""
        state = self._state
        reply, calls, state.reply, state.calls = state.reply, state.calls, None, []
        if reply is None:
            return None
        verdict = self.session.observe(reply.model_copy(update={"calls": calls}))
        if verdict.enforced and verdict.action is Action.NUDGE:
            state.nudge = verdict.message
            state.needs_fallback |= verdict.kind is not Kind.BUDGET
        return verdict

    @property
    def awaits_results(self) -> bool:
        return any(call.result is None for call in self._state.calls)

    @property
    def stops(self) -> int:
        """How many model requests have been refused since a person last spoke."""
        return self._state.stops

    @property
    def needs_fallback(self) -> bool:
        """Whether the agent has been nudged about a loop in this turn."""
        return self._state.needs_fallback

    def take_nudge(self) -> str | None:
        """The nudge that is due, once, for an adapter that adds it to the stored history."""
        nudge, self._state.nudge = self._state.nudge, None
        return nudge

    def with_nudges(
        self, messages: Sequence[M], add: Callable[[Sequence[M], str], list[M]] = nudged_end
    ) -> list[M]:
        """A request's messages with all nudges where the model first saw them, so caches hit.

        ``add(messages, nudge)`` gives the messages that replace the last one.
        """
        sent = self._state.sent_nudges
        # Drop a nudge if the history before it has changed, or if it is now in the history.
        sent[:] = [
            (at, last, nudged)
            for at, last, nudged in sent[-_MOST_NUDGES:]
            if last in messages[at : at + 1] and nudged != list(messages[at : at + len(nudged)])
        ]
        if messages and (nudge := self.take_nudge()):
            at = len(messages) - 1
            sent[:] = [*(e for e in sent if e[0] < at), (at, messages[at], add(messages, nudge))]
        result = list(messages)
        for at, _, nudged in reversed(sent):
            result[at : at + 1] = nudged
        return result
