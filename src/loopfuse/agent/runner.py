"""The agent loop. It is async; ``run`` only waits for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any

from loopfuse.agent.client import ModelClient, StreamCheck, session_turn
from loopfuse.agent.endpoint import Endpoint
from loopfuse.agent.escapes import Escalation, Escape, read_escapes
from loopfuse.agent.memory import Memory
from loopfuse.agent.messages import Message, clip, note, request_tokens
from loopfuse.agent.reply import Reply
from loopfuse.agent.routing import Router
from loopfuse.agent.threads import call_in_thread, call_user_function, run_sync
from loopfuse.agent.tools import Toolbox
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, LoopfuseError
from loopfuse.session import Session
from loopfuse.step import Spending
from loopfuse.transcripts import Event, Prompt, to_messages
from loopfuse.verdict import Action, Kind, LoopDetected, Verdict

Until = Callable[[str], bool | Awaitable[bool]]

_GO_ON = "The task is not finished yet. Go on with it."
_RESTART = (
    "{reason} Steps that led nowhere may be left out above; what they changed stays changed. "
    "Take a different approach. Your task is:\n\n{goal}"
)
_WRAP_UP = (
    "You were stopped, and have no tools any more. {reason} Give your best answer from what you "
    "have, in the user's language, and say what is still open. The task was:\n\n{goal}"
)
_GOAL_TOKENS = 500


class Status(StrEnum):
    DONE = "done"
    STOPPED = "stopped"
    """By a loop or a budget: see the verdict."""
    FAILED = "failed"
    """No whole reply could be had: see the error."""


@dataclass(frozen=True, slots=True)
class Result:
    status: Status
    answer: str
    """Never empty. Without an answer from the model, it says why there is none."""
    verdict: Verdict
    """The stop, or else the latest verdict."""
    steps: int
    usage: Spending
    """The session's tokens and cost, in all and ``by_model``."""
    escapes: tuple[Escape, ...]
    error: str | None
    messages: list[Message] = field(repr=False)
    """The prompt and every step, as ``loopfuse scan`` reads them."""


class Agent:
    """A model and its tools. It keeps nothing between runs, so many can go on at once.

    ``context_tokens`` keeps each request within a budget, and the model ``summariser`` summarises
    the messages that no longer fit. ``tool_timeout`` is in seconds.
    """

    def __init__(
        self,
        model: str | Router,
        tools: Iterable[Callable[..., Any]] = (),
        *,
        system: str | None = None,
        endpoint: Endpoint | None = None,
        detector: Detector | None = None,
        escapes: Sequence[str] = tuple(Escape),
        context_tokens: int | None = None,
        summariser: str | None = None,
        tool_timeout: float | None = None,
    ) -> None:
        if not isinstance(detector, Detector | None):
            raise ConfigError("detector takes a Detector; settings go in as Detector(config)")
        self.router = model if isinstance(model, Router) else Router([model])
        self.toolbox = Toolbox(tools, tool_timeout)
        self.escapes = read_escapes(escapes)
        self.system = system
        self.endpoint = endpoint or Endpoint()
        self.detector = detector or Detector()
        self.context_tokens = context_tokens
        self.summariser = summariser

    def run(
        self,
        prompt: str,
        *,
        until: Until | None = None,
        session: Session | None = None,
        memory: Memory | None = None,
    ) -> Result:
        """Work until the model answers and, if given, ``until(answer)`` is true.

        To carry a conversation on, pass the same ``memory`` again; to share budgets, a ``session``.
        """
        return run_sync(self.arun(prompt, until=until, session=session, memory=memory))

    async def arun(
        self,
        prompt: str,
        *,
        until: Until | None = None,
        session: Session | None = None,
        memory: Memory | None = None,
    ) -> Result:
        """``run``, for async code."""
        if memory and self.context_tokens and memory.budget is None:
            raise ConfigError(f"a memory keeps its own budget: pass Memory({self.context_tokens})")
        memory = memory or Memory(self.context_tokens, detector=self.detector)
        async with session_turn(self.detector, session, prompt) as session:
            run = _Run(self, prompt, session, memory)
            try:
                async with ModelClient(self.endpoint, session) as client:
                    await run.work(client, until)
            except LoopfuseError as error:
                run.error = str(error)
            return await asyncio.to_thread(run.result)


class _Run:
    def __init__(self, agent: Agent, goal: str, session: Session, memory: Memory) -> None:
        self.error: str | None = None
        self._agent, self._session, self._memory = agent, session, memory
        self._goal = goal
        self._escalation = Escalation(agent.escapes, session.config.loops.nudge_at)
        self._events: list[Event] = [Prompt(goal, time.time())]
        self._groups: dict[int, list[int]] = {}
        """For each step, the numbers of its messages in the memory."""
        self._model = ""
        self._size = 0
        self._verdict = Verdict()
        self._said = ""
        self._answer = ""
        self._done = False

    async def work(self, client: ModelClient, until: Until | None) -> None:
        agent, tools = self._agent, self._agent.toolbox.schemas
        self._memory.system = agent.system or self._memory.system
        self._memory.add({"role": "user", "content": self._goal})
        self._model = await asyncio.to_thread(agent.router.choose, self._goal)
        try:
            while True:
                messages = await self._context(client, tools)
                reply = await client.ask(self._model, messages, tools, self._new_stream_check)
                await self._run_step(client, reply)
                spoke = not (reply.calls or reply.cut)
                if spoke and await self._is_answer(reply, until):
                    return
                if await self._escape(client) is None and spoke:
                    self._add_note(_GO_ON)
        except LoopDetected as stop:
            self._verdict = stop.verdict

    def result(self) -> Result:
        stopped = self._verdict.action is Action.STOP and self._verdict.enforced
        status = Status.DONE if self._done else Status.STOPPED if stopped else Status.FAILED
        why = self._verdict.message if stopped else self.error
        return Result(
            status,
            self._answer or "\n\n".join(filter(None, (self._said, why))),
            self._verdict,
            len(self._events) - 1,
            self._session.usage,
            tuple(self._escalation.taken),
            self.error,
            to_messages(self._events),
        )

    async def _context(self, client: ModelClient, tools: list[Message]) -> list[Message]:
        """The messages for a request that the budgets allow."""
        loop, summariser = asyncio.get_running_loop(), self._agent.summariser

        def summarise(request: list[Message]) -> str:
            asking = client.ask_and_charge(str(summariser), request)
            reply = asyncio.run_coroutine_threadsafe(asking, loop).result()
            return "" if reply.cut else reply.text

        build = partial(self._memory.build, tools, summariser=summarise if summariser else None)
        messages = await (call_in_thread if summariser else asyncio.to_thread)(build)
        self._size = request_tokens(messages, tools)
        self._model = self._agent.router.fit(self._model, self._size)
        return messages

    def _new_stream_check(self) -> StreamCheck:
        stream = self._session.stream()
        return lambda text: (verdict := stream.add(text)).action is Action.STOP and verdict.enforced

    async def _run_step(self, client: ModelClient, reply: Reply) -> None:
        """Run a reply's calls, and have the step judged."""
        session, step = self._session, reply.step()
        if reply.cut:
            step = step.model_copy(update={"calls": []})  # They may be incomplete.
        elif reply.reported:
            self._memory.calibrate(reply.reported.input_tokens)
        if reply.cut != "chant":
            self._said = reply.text.strip() or self._said
        if step.calls:
            # The reply is fed before its results, so that its tokens count before any tool runs,
            # and the tool guard does not judge each call apart from the reply's text.
            await session.afeed(to_messages([step]))
            run = self._agent.toolbox.run
            calls = [await run(call, session, client.seconds_left) for call in step.calls]
            step = step.model_copy(update={"calls": calls})
        self._events.append(step.model_copy(update={"time": time.time()}))
        judged = session.afeed(to_messages([step])) if step.calls else session.aobserve(step)
        self._verdict = await judged
        if not reply.cut and (step.calls or reply.text.strip()):
            self._remember(reply.message())
            for sent, call in zip(reply.calls, step.calls, strict=True):
                self._memory.add({"role": "tool", "tool_call_id": sent.id, "content": call.result})

    async def _is_answer(self, reply: Reply, until: Until | None) -> bool:
        text = reply.text.strip()
        passed = await call_user_function(until, text) if text and until else text
        if reply.unfinished and (until is None or not text):
            raise LoopfuseError(reply.unfinished)
        if passed:
            self._answer, self._done = text, True
        return self._done

    async def _escape(self, client: ModelClient) -> Escape | None:
        """Act on the latest verdict. Raise a stop that no escape overrules."""
        verdict, escalation = self._verdict, self._escalation
        if not verdict.enforced:
            return None
        await client.check_budgets()
        if verdict.kind is Kind.BUDGET:
            if verdict.action is Action.STOP:
                raise LoopDetected(verdict)
            self._add_note(verdict.message)
            return Escape.NUDGE
        stronger = self._agent.router.above(self._model, self._size)
        escape = escalation.next_escape(verdict, can_switch=stronger is not None)
        reason, goal = (escalation.alarm or verdict).reason, clip(self._goal, _GOAL_TOKENS)
        if escape is Escape.NUDGE:
            drifted = verdict.kind is Kind.DRIFT
            self._add_note(f"{verdict.message}\n\n{goal}" if drifted else verdict.message)
        elif escape in (Escape.REWIND, Escape.SWITCH):
            if escape is Escape.REWIND:
                looping = escalation.looping_steps(verdict.step)
                self._memory.forget({group for n in looping for group in self._groups.get(n, ())})
            elif stronger:
                self._model = stronger
            self._add_note(_RESTART.format(reason=reason, goal=goal))
            # A new model starts with no evidence against it.
            if escape is Escape.SWITCH or verdict.action is Action.STOP:
                await asyncio.to_thread(self._session.resume)
                self._verdict = Verdict(step=verdict.step)
        elif verdict.action is Action.STOP:
            if escape is Escape.ANSWER:
                self._add_note(_WRAP_UP.format(reason=reason, goal=goal))
                messages = await self._context(client, [])
                reply = await client.ask_and_charge(self._model, messages)
                if not (reply.cut or reply.calls) and reply.text.strip():
                    self._answer = reply.text.strip()
                    self._remember(reply.message())
            raise LoopDetected(verdict)
        return escape

    def _add_note(self, text: str) -> None:
        self._remember(note(text))

    def _remember(self, message: Message) -> None:
        self._groups.setdefault(self._verdict.step, []).append(self._memory.add(message))
