"""The agent loop. It is async; ``run`` only waits for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import Any

from loopfuse.agent.bridge import block_on, call_apart, call_either
from loopfuse.agent.endpoint import Endpoint
from loopfuse.agent.escapes import Escape, Ladder, read_ladder
from loopfuse.agent.line import Line, Watch, connect, turn_of
from loopfuse.agent.memory import Memory
from loopfuse.agent.reply import Reply
from loopfuse.agent.routing import Router
from loopfuse.agent.tools import Toolbox
from loopfuse.agent.turns import Message, clip, note, size_of_request
from loopfuse.detector import Detector
from loopfuse.errors import ConfigError, LoopfuseError
from loopfuse.session import Session
from loopfuse.step import Spending
from loopfuse.transcripts import Event, Prompt, to_messages
from loopfuse.verdict import Action, Kind, LoopDetected, Verdict

Until = Callable[[str], bool | Awaitable[bool]]

_GO_ON = "The task is not finished yet. Go on with it."
_AFRESH = (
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

    ``context_tokens`` keeps each request within a budget, and the model ``summariser`` sums up the
    turns that have to go. ``tool_timeout`` is in seconds.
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
        self.escapes = read_ladder(escapes)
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
        return block_on(self.arun(prompt, until=until, session=session, memory=memory))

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
        async with turn_of(self.detector, session, prompt) as session:
            run = _Run(self, prompt, session, memory)
            try:
                async with connect(self.endpoint, session) as line:
                    await run.work(line, until)
            except LoopfuseError as error:
                run.error = str(error)
            return await asyncio.to_thread(run.result)


class _Run:
    def __init__(self, agent: Agent, goal: str, session: Session, memory: Memory) -> None:
        self.error: str | None = None
        self._agent, self._session, self._memory = agent, session, memory
        self._goal = goal
        self._ladder = Ladder(agent.escapes, session.config.loops.nudge_at)
        self._events: list[Event] = [Prompt(goal, time.time())]
        self._turns: dict[int, list[int]] = {}
        """The memory's turns that belong to each step."""
        self._model = ""
        self._size = 0
        self._verdict = Verdict()
        self._said = ""
        self._answer = ""
        self._done = False

    async def work(self, line: Line, until: Until | None) -> None:
        agent = self._agent
        self._memory.system = agent.system or self._memory.system
        self._memory.add({"role": "user", "content": self._goal})
        self._model = await asyncio.to_thread(agent.router.choose, self._goal)
        try:
            while True:
                messages = await self._context(line, agent.toolbox.schemas)
                reply = await line.ask(self._model, messages, agent.toolbox.schemas, self._watch)
                await self._take(line, reply)
                spoke = not (reply.calls or reply.cut)
                if spoke and await self._is_answer(reply, until):
                    return
                if await self._escape(line) is None and spoke:
                    self._tell(_GO_ON)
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
            tuple(self._ladder.taken),
            self.error,
            to_messages(self._events),
        )

    async def _context(self, line: Line, tools: list[Message]) -> list[Message]:
        """The messages for a request that the budgets allow."""
        loop, summariser = asyncio.get_running_loop(), self._agent.summariser

        def summarise(prompt: str) -> str:
            asking = line.aside(str(summariser), [{"role": "user", "content": prompt}])
            reply = asyncio.run_coroutine_threadsafe(asking, loop).result()
            return "" if reply.cut else reply.text

        build = partial(self._memory.build, tools, summarise if summariser else None)
        messages = await (call_apart if summariser else asyncio.to_thread)(build)
        self._size = size_of_request(messages, tools)
        self._model = self._agent.router.fit(self._model, self._size)
        return messages

    def _watch(self) -> Watch:
        stream = self._session.stream()
        return lambda text: (verdict := stream.add(text)).action is Action.STOP and verdict.enforced

    async def _take(self, line: Line, reply: Reply) -> None:
        """Run a reply's calls, and have the step judged."""
        session, step = self._session, reply.step()
        if reply.cut:
            step = step.model_copy(update={"calls": []})  # They are not whole.
        elif reply.reported:
            self._memory.calibrate(reply.reported.input_tokens)
        if reply.cut != "chant":
            self._said = reply.text.strip() or self._said
        if step.calls:
            # Told of the reply first, the session counts its tokens before any tool runs, and
            # the guard leaves the calls to be judged together with the model's words.
            await session.afeed(to_messages([step]))
            run = self._agent.toolbox.run
            calls = [await run(call, session, line.seconds_left) for call in step.calls]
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
        passed = await call_either(until, text) if text and until else text
        if reply.unfinished and (until is None or not text):
            raise LoopfuseError(reply.unfinished)
        if passed:
            self._answer, self._done = text, True
        return self._done

    async def _escape(self, line: Line) -> Escape | None:
        """Act on the latest verdict. A stop that stands is raised."""
        verdict, ladder = self._verdict, self._ladder
        if not verdict.enforced:
            return None
        await line.check_budgets()
        if verdict.kind is Kind.BUDGET:
            if verdict.action is Action.STOP:
                raise LoopDetected(verdict)
            self._tell(verdict.message)
            return Escape.NUDGE
        stronger = self._agent.router.above(self._model, self._size)
        escape = ladder.climb(verdict, can_switch=stronger is not None)
        words = {"reason": (ladder.alarm or verdict).reason, "goal": clip(self._goal, _GOAL_TOKENS)}
        if escape is Escape.NUDGE:
            drifted = verdict.kind is Kind.DRIFT
            self._tell(f"{verdict.message}\n\n{words['goal']}" if drifted else verdict.message)
        elif escape in (Escape.REWIND, Escape.SWITCH):
            if escape is Escape.REWIND:
                looping = ladder.looping_steps(verdict.step)
                self._memory.forget({turn for n in looping for turn in self._turns.get(n, ())})
            elif stronger:
                self._model = stronger
            self._tell(_AFRESH.format(**words))
            # A new model starts with a clean record.
            if escape is Escape.SWITCH or verdict.action is Action.STOP:
                await asyncio.to_thread(self._session.resume)
                self._verdict = Verdict(step=verdict.step)
        elif verdict.action is Action.STOP:
            if escape is Escape.ANSWER:
                self._tell(_WRAP_UP.format(**words))
                messages = await self._context(line, [])
                reply = await line.aside(self._model, messages)
                if not (reply.cut or reply.calls) and reply.text.strip():
                    self._answer = reply.text.strip()
                    self._remember(reply.message())
            raise LoopDetected(verdict)
        return escape

    def _tell(self, text: str) -> None:
        self._remember(note(text))

    def _remember(self, message: Message) -> None:
        self._turns.setdefault(self._verdict.step, []).append(self._memory.add(message))
