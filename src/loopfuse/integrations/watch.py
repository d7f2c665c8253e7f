"""What every adapter does with a session between one model request and the next."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from loopfuse.integrations.history import refusal
from loopfuse.session import Session
from loopfuse.step import Step, ToolCall, Usage
from loopfuse.verdict import Action, Kind, Verdict

M = TypeVar("M")


class Watch:
    """One run, and the runs that continue it.

    ``reply``, ``answer`` and the methods on nudges only take notes. ``judge``, ``ask`` and ``end``
    use the session, so async code calls them in a thread.
    """

    def __init__(self, session: Session, *, named: bool, local: bool = False) -> None:
        self.session = session
        self.named = named
        """The session outlives the run, so it is never closed here."""
        self.ended = False
        self.snapshot: bytes | None = None
        """The closed session, in case the conversation goes on."""
        self.struggling = False
        """The agent was nudged about a loop in this turn, so the fallback model takes over."""
        self.stops = 0
        """Requests refused in this turn."""
        self._local = local
        """Nobody else uses the session, and it is not in Redis, so a look at it never waits."""
        self._reply: Step | None = None
        self._calls: list[ToolCall] = []
        self._heard: list[str] = []
        self._nudge: str | None = None
        self._given: list[tuple[int, Any, Any]] = []
        """Each nudge of this turn: its place, the message before it, and itself."""

    def reply(self, step: Step) -> None:
        """Hold a reply until its results have come."""
        self._reply, self._calls, self._heard = step, list(step.calls), []

    def answer(self, call_id: str | None, result: Any, error: bool | str | None = None) -> None:
        """Note the result of one of the reply's calls. The first to be given stands."""
        for n, call in enumerate(self._calls):
            if call.id == call_id and call.result is None:
                found = {"result": "" if result is None else result, "error": error}
                self._calls[n] = call.model_copy(update=found)
                return

    @property
    def waiting(self) -> bool:
        return any(call.result is None for call in self._calls)

    def judge(self) -> Verdict | None:
        """Judge the reply that is held, if there is one."""
        reply, calls = self._reply, self._calls
        self._reply, self._calls = None, []
        if reply is None:
            return None
        verdict = self.session.observe(reply.model_copy(update={"calls": calls}))
        if verdict.enforced and verdict.action is Action.NUDGE:
            self._nudge = verdict.message
            self.struggling |= verdict.kind is not Kind.BUDGET
        return verdict

    def ask(self, prompts: Iterable[str]) -> Verdict | None:
        """Before a request, with the user messages since the last reply. Returns a stop."""
        verdict = self.judge()
        for prompt in prompts:
            if prompt not in self._heard:  # A request may be tried again.
                self._heard.append(prompt)
                if self.session.hear(prompt):
                    verdict = self._nudge = None
                    self.struggling, self.stops, self._given = False, 0, []
        # With nothing to read, feed tells of a stop that holds or a budget that is spent.
        verdict = verdict or self.session.feed([])
        if not verdict.enforced or verdict.action is not Action.STOP:
            return None
        self.stops += 1
        self._nudge, self._heard = None, []
        return verdict

    async def arefusal(self, call: object) -> str | None:
        """``refusal`` for async code. A check embeds nothing, and costs less than a thread."""
        if self._local:
            return refusal(self.session, call)
        return await asyncio.to_thread(refusal, self.session, call)

    def take_nudge(self) -> str | None:
        nudge, self._nudge = self._nudge, None
        return nudge

    def with_nudges(self, messages: Sequence[M], as_message: Callable[[str], M]) -> list[M]:
        """A request's messages with this turn's nudges, each where the model first saw it."""
        if messages and (nudge := self.take_nudge()):
            self._given.append((len(messages), messages[-1], as_message(nudge)))
        self._given = [
            (at, before, given)
            for at, before, given in self._given
            # A node that returns all that it was given has put the nudge into the history.
            if before in messages[at - 1 : at] and given not in messages[at : at + 1]
        ]
        nudged = list(messages)
        for at, _, given in reversed(self._given):
            nudged.insert(at, given)
        return nudged

    def end(self) -> None:
        """Count what is still held, and close the session unless it is named."""
        if self.ended:
            return
        self.ended = True
        try:
            if not self.waiting:
                self.judge()
            elif (reply := self._reply) and reply.usage and reply.usage.tokens:
                # The results may come yet, after an approval. The tokens are spent either way.
                self._reply = reply.model_copy(update={"usage": Usage()})
                self.session.charge(reply.usage, reply.model)
        finally:
            if not self.named:
                self.snapshot = self.session.snapshot()
                self.session.close()

    def reopen(self, session: Session) -> None:
        self.session, self.ended, self.snapshot = session, False, None
