"""Draft, critique and revise, for only as long as it helps."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from loopfuse.agent.bridge import blocking, call_either
from loopfuse.agent.critique import among, read_issues, same_meaning
from loopfuse.agent.endpoint import Endpoint
from loopfuse.agent.line import Line, connect, turn_of
from loopfuse.agent.turns import Message
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, LoopfuseError
from loopfuse.session import Session
from loopfuse.step import Spending
from loopfuse.verdict import LoopDetected

Validator = Callable[[str], object]
"""Finds fault with a draft by raising, or by returning ``False`` or a sentence."""

_CRITIQUE = """Review the draft against the task. Reply with one JSON object whose key "issues" \
holds a list of sentences, one for each real fault. If there is none, the list is empty.

<task>
{task}
</task>

<draft>
{draft}
</draft>"""
_AGAIN = 'That could not be read. Reply with only the JSON object with the key "issues".'
_REVISE = "Fix these issues, and reply with only the whole revised answer:\n{issues}"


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
    """``None`` if the review did not come about."""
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
    async with turn_of(detector, session, task) as session:
        try:
            async with connect(endpoint or Endpoint(), session) as line:
                while ending is None and len(work.rounds) < rounds:
                    ending = await work.round(line)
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

    async def round(self, line: Line) -> Ending | None:
        started, before = time.monotonic(), line.session.usage
        draft = await self._write(line)
        faults = await self._validate(draft)
        issues: list[str] | None = None
        try:
            # A draft that is known to be wrong is not worth a critic's tokens.
            issues = faults or await self._review(line, draft)
        finally:  # The draft is paid for, even if its review is not to be had.
            resolved = await asyncio.to_thread(self._resolved, issues, valid=not faults)
            after = line.session.usage
            priced = after.unpriced_tokens == before.unpriced_tokens
            self.rounds.append(
                Round(
                    draft,
                    not faults,
                    None if issues is None else tuple(issues),
                    resolved,
                    after.tokens - before.tokens,
                    after.known_cost - before.known_cost if priced else None,
                    time.monotonic() - started,
                )
            )
        return await asyncio.to_thread(self._ending)

    async def _write(self, line: Line) -> str:
        messages = [_user(self.task)]
        if self.rounds:
            last = self.rounds[-1]
            issues = "\n".join(f"- {issue}" for issue in last.issues or ())
            messages += [_assistant(last.draft), _user(_REVISE.format(issues=issues))]
        reply = await line.aside(self.model, messages)
        if reply.unfinished or not reply.text.strip():
            raise LoopfuseError(reply.unfinished or f"{reply.model} wrote an empty draft.")
        return reply.text.strip()

    async def _validate(self, draft: str) -> list[str]:
        faults = []
        for validator in self.validators:
            try:
                found = await call_either(validator, draft)
            except Exception as error:
                found = f"{type(error).__name__}: {error}"
            if found is False:
                found = f"It fails the check {getattr(validator, '__name__', '')}."
            if found and isinstance(found, str):
                faults.append(found)
        return faults

    async def _review(self, line: Line, draft: str) -> list[str] | None:
        messages = [_user(_CRITIQUE.format(task=self.task, draft=draft))]
        for _ in range(2):
            reply = await line.aside(self.critic, messages)
            issues = read_issues(reply.text)
            if issues or (issues is not None and not reply.unfinished):
                return issues
            messages += [_assistant(reply.text or "..."), _user(_AGAIN)]
        return None

    def _resolved(self, issues: list[str] | None, *, valid: bool) -> tuple[str, ...]:
        # What the critic raised is not settled by a draft that the critic never saw.
        if not self.rounds or issues is None or (self.rounds[-1].valid and not valid):
            return ()
        earlier = self.rounds[-1].issues or ()
        return tuple(issue for issue in earlier if not among(self.detector, issue, issues))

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
                among(self.detector, issue, old) for issue in last.issues
            ):
                return Ending.SAME_CRITIQUE
        return None


def _user(text: str) -> Message:
    return {"role": "user", "content": text}


def _assistant(text: str) -> Message:
    return {"role": "assistant", "content": text}
