"""Draft, critique and revise, for only as long as it helps."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from loopfuse.agent.client import ModelClient, session_turn
from loopfuse.agent.critique import matches_any, read_issues, same_meaning
from loopfuse.agent.endpoint import Endpoint
from loopfuse.agent.threads import blocking, call_user_function
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, LoopfuseError
from loopfuse.session import Session
from loopfuse.step import Spending
from loopfuse.verdict import LoopDetected

Validator = Callable[[str], object]
"""Finds fault with a draft by raising, or by returning ``False`` or a sentence."""

# Drafts and issues are a model's or a validator's words, so they never go into a user message.
_CRITIQUE = """Another writer made the draft above. Review it against the task. Reply with one \
JSON object whose key "issues" holds a list of sentences, one for each real fault. If there is \
none, the list is empty."""
_LIST_ISSUES = "List the issues that a review of this draft has found."
_AGAIN = 'That could not be read. Reply with only the JSON object with the key "issues".'
_REVISE = "Fix these issues, and reply with only the whole revised answer."


class Ending(StrEnum):
    APPROVED = "approved"
    CONVERGED = "converged"
    """The last revision changed nothing in meaning."""
    SAME_CRITIQUE = "same_critique"
    ROUNDS = "rounds"
    BUDGET = "budget"
    UNREADABLE = "unreadable"
    """The critic's reply could not be read, twice."""
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Round:
    """One draft and its review."""

    draft: str
    valid: bool
    """It passed the validators."""
    issues: tuple[str, ...] | None
    """``None`` if the review failed or could not be read."""
    resolved: tuple[str, ...]
    """The issues of the round before that were not raised again."""
    tokens: int
    cost: float | None
    seconds: float


@dataclass(frozen=True, slots=True)
class Refined:
    answer: str
    """The last valid draft, or else the last draft, or else why there is none."""
    ending: Ending
    rounds: tuple[Round, ...]
    usage: Spending
    error: str | None
    """For the endings ``budget`` and ``failed``, the cause."""


async def arefine(
    task: str,
    model: str,
    *,
    critic: str | None = None,
    validators: Sequence[Validator] = (),
    rounds: int = 4,
    endpoint: Endpoint | None = None,
    detector: Detector | None = None,
    session: Session | None = None,
) -> Refined:
    """Have ``model`` write up to ``rounds`` drafts, and ``critic`` review each valid one."""
    if rounds < 1:
        raise ConfigError(f"rounds must be at least 1, not {rounds}")
    detector = detector or await asyncio.to_thread(Detector)
    work = _Reflection(task, model, critic or model, validators, detector)
    ending, error = None, None
    async with session_turn(detector, session, task) as session:
        try:
            async with ModelClient(endpoint or Endpoint(), session) as client:
                while ending is None and len(work.rounds) < rounds:
                    ending = await work.round(client)
        except LoopfuseError as cause:
            ending = Ending.BUDGET if isinstance(cause, LoopDetected) else Ending.FAILED
            error = str(cause)
        best = max(reversed(work.rounds), key=lambda round: round.valid, default=None)
        answer = best.draft if best else str(error)
        return Refined(answer, ending or Ending.ROUNDS, tuple(work.rounds), session.usage, error)


refine = blocking(arefine)


@dataclass(slots=True)
class _Reflection:
    task: str
    model: str
    critic: str
    validators: Sequence[Validator]
    detector: Detector
    rounds: list[Round] = field(default_factory=list)

    async def round(self, client: ModelClient) -> Ending | None:
        started, before = time.monotonic(), client.session.usage
        draft = await self._write(client)
        faults = await self._validate(draft)
        issues: list[str] | None = None
        try:
            # A draft that is known to be wrong is not worth a critic's tokens.
            issues = faults or await self._review(client, draft)
        finally:  # The draft is paid for, so it is kept even if its review fails.
            resolved = await asyncio.to_thread(self._resolved, issues, valid=not faults)
            spent, seconds = client.session.usage - before, time.monotonic() - started
            found = None if issues is None else tuple(issues)
            self.rounds.append(
                Round(draft, not faults, found, resolved, spent.tokens, spent.cost, seconds)
            )
        return await asyncio.to_thread(self._ending)

    async def _write(self, client: ModelClient) -> str:
        messages = [{"role": "user", "content": self.task}]
        if self.rounds:
            last = self.rounds[-1]
            issues = "\n".join(f"- {issue}" for issue in last.issues or ())
            messages.append({"role": "assistant", "content": last.draft})
            messages.append({"role": "user", "content": _LIST_ISSUES})
            messages.append({"role": "assistant", "content": issues})
            messages.append({"role": "user", "content": _REVISE})
        reply = await client.ask_and_charge(self.model, messages)
        if reply.unfinished or not reply.text.strip():
            raise LoopfuseError(reply.unfinished or f"{reply.model} wrote an empty draft.")
        return reply.text.strip()

    async def _validate(self, draft: str) -> list[str]:
        faults = []
        for validator in self.validators:
            try:
                found = await call_user_function(validator, draft)
            except Exception as error:
                found = f"{type(error).__name__}: {error}"
            if found is False:
                found = f"It fails the check {getattr(validator, '__name__', '')}."
            if found and isinstance(found, str):
                faults.append(found)
        return faults

    async def _review(self, client: ModelClient, draft: str) -> list[str] | None:
        messages = [
            {"role": "user", "content": self.task},
            {"role": "assistant", "content": draft},
            {"role": "user", "content": _CRITIQUE},
        ]
        for _ in range(2):
            reply = await client.ask_and_charge(self.critic, messages)
            issues = read_issues(reply.text)
            if issues or (issues is not None and not reply.unfinished):
                return issues
            messages.append({"role": "assistant", "content": reply.text or "..."})
            messages.append({"role": "user", "content": _AGAIN})
        return None

    def _resolved(self, issues: list[str] | None, *, valid: bool) -> tuple[str, ...]:
        # What the critic raised is not settled by a draft that the critic never saw.
        if not self.rounds or issues is None or (self.rounds[-1].valid and not valid):
            return ()
        earlier = self.rounds[-1].issues or ()
        return tuple(issue for issue in earlier if not matches_any(self.detector, issue, issues))

    def _ending(self) -> Ending | None:
        *earlier, last = self.rounds
        if not last.issues:
            return Ending.UNREADABLE if last.issues is None else Ending.APPROVED
        if not earlier:
            return None
        previous = earlier[-1]
        if last.valid == previous.valid and same_meaning(self.detector, previous.draft, last.draft):
            return Ending.CONVERGED
        for round in earlier:
            # Fewer of the same issues is progress.
            old = round.issues or ()
            if len(last.issues) >= len(old) and all(
                matches_any(self.detector, issue, old) for issue in last.issues
            ):
                return Ending.SAME_CRITIQUE
        return None
