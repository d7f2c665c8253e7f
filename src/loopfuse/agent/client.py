"""The requests of one run: streamed, retried, and held to a session's budgets."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Self
from urllib.parse import urlsplit

from loopfuse._detection.chant import ChantWatch
from loopfuse._detection.text import excerpt
from loopfuse._session import scopes
from loopfuse._values import fields, json_safe
from loopfuse.agent.endpoint import Endpoint, open_client
from loopfuse.agent.messages import Message, request_tokens
from loopfuse.agent.reply import Reply
from loopfuse.detector import Detector
from loopfuse.errors import InputError, LoopfuseError
from loopfuse.session import Session
from loopfuse.verdict import Action, Kind, LoopDetected, Verdict

#: Seconds that we wait at most for a rate limit, the user's or the server's.
_LONGEST_WAIT = 120
_LONGEST_BACKOFF = 8
#: OpenAI refuses a request that has one of these and no tools.
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")
_NO_TIME = "The limit budget.seconds is used up."
_OUT_OF_TIME = Verdict(action=Action.STOP, kind=Kind.BUDGET, reason=_NO_TIME, message=_NO_TIME)

StreamCheck = Callable[[str], bool]
"""Takes the next piece of a reply, and says whether to cut the reply off."""


class RequestError(LoopfuseError):
    """A request failed. ``wait`` is the seconds before a retry, or ``None`` if none would help."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


@asynccontextmanager
async def session_turn(
    detector: Detector, given: Session | None, goal: str
) -> AsyncIterator[Session]:
    """A new turn in the caller's session, or in one that is closed afterwards.

    A run in a tool never gets the session of that tool: it is a sub-agent.
    """
    if not isinstance(goal, str) or not goal.strip():
        raise InputError("the prompt must be some text")
    scopes.begin_run()
    if given and not scopes.tools_of(given):
        session = given
    else:
        session = await asyncio.to_thread(_new_session, detector, given)
    try:
        await asyncio.to_thread(session.new_turn, goal)
        yield session
    finally:
        if session is not given:
            await asyncio.to_thread(session.close)


def _new_session(detector: Detector, parent: Session | None) -> Session:
    return detector.session(client=parent.client if parent else None)


class ModelClient:
    """Makes the requests of one turn of a session, one at a time. Use it with ``async with``."""

    def __init__(self, endpoint: Endpoint, session: Session) -> None:
        self.session = session
        self._endpoint = endpoint
        seconds = None if session.config.watch_only else session.config.budget.seconds
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._failed_models: set[str] = set()
        self._streaming: Reply | None = None

    async def __aenter__(self) -> Self:
        # An OpenAI client belongs to one event loop, so turns cannot share one.
        self._client = await asyncio.to_thread(open_client, self._endpoint)
        self._server = urlsplit(str(self._client.base_url)).netloc.rpartition("@")[2]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    async def check_budgets(self) -> None:
        """Raise the stop that forbids another request, if there is one."""
        # The deadline is checked here too, since a detector may have no clock.
        if verdict := await self._budget_stop() or (self.seconds_left <= 0 and _OUT_OF_TIME):
            raise LoopDetected(verdict)

    async def _budget_stop(self) -> Verdict | None:
        verdict = await asyncio.to_thread(self.session.over_budget)
        return verdict if verdict and verdict.enforced else None

    async def ask_and_charge(self, model: str, messages: list[Message]) -> Reply:
        """A request without tools, such as a summary. It is charged, but not judged as a step."""
        # The chant check is separate from the session's, which is off once the session stops.
        reply = await self.ask(model, messages, [], lambda: ChantWatch().add)
        await self._charge(reply)
        if reply.cut == "time":
            await self.check_budgets()
        return reply

    async def ask(
        self,
        model: str,
        messages: list[Message],
        tools: list[Message],
        new_check: Callable[[], StreamCheck],
    ) -> Reply:
        """One reply, from this model or a fallback. The caller reports its usage."""
        request = {"messages": json_safe(messages)} | ({"tools": tools} if tools else {})
        sent = request_tokens(messages, tools)
        models = list(dict.fromkeys([model, *self._endpoint.fallbacks]))
        models = [name for name in models if name not in self._failed_models] or models
        with suppress(TimeoutError):
            async with asyncio.timeout(self.seconds_left if self._deadline < math.inf else None):
                for name in models:
                    try:
                        return await self._retry(name, request, sent, new_check)
                    except RequestError as error:
                        if error.wait is None or name == models[-1]:
                            raise
                        self._failed_models.add(name)
        reply, self._streaming = self._streaming, None
        if reply is None:  # The time ran out between attempts.
            raise LoopDetected(await self._budget_stop() or _OUT_OF_TIME)
        reply.cut = "time"
        return reply

    async def _retry(
        self, model: str, request: dict[str, Any], sent: int, new_check: Callable[[], StreamCheck]
    ) -> Reply:
        left, backoff = self._endpoint.retries, self._endpoint.backoff
        while True:
            self._streaming = None
            await self._await_limiter()
            await self.check_budgets()
            self._streaming = reply = Reply(model, sent, str(self._client.base_url))
            try:
                return await self._stream(reply, request, new_check())
            except RequestError as error:
                self._streaming = None
                if reply.begun:  # What a server began to send is billed.
                    await self._charge(reply)
                if error.wait is None or error.wait > _LONGEST_WAIT or not left:
                    raise
                await asyncio.sleep(error.wait or backoff * random.uniform(0.75, 1))
                left, backoff = left - 1, min(backoff * 2, _LONGEST_BACKOFF)

    async def _charge(self, reply: Reply) -> None:
        await asyncio.to_thread(self.session.charge, reply.usage, reply.model)

    async def _await_limiter(self) -> None:
        if limiter := self._endpoint.limiter:
            await self.check_budgets()  # A run that is over must not wait, or use up a call.
            allowance = await limiter.await_turn(self.session.client or "", _LONGEST_WAIT)
            if not allowance:
                wait = allowance.retry_after
                raise RequestError(f"The rate limiter allows no request for {wait:,.0f} s.")

    async def _stream(self, reply: Reply, request: dict[str, Any], cut_off: StreamCheck) -> Reply:
        import openai

        options = self._endpoint.options
        if "tools" not in request:
            options = {name: value for name, value in options.items() if name not in _NEED_TOOLS}
        try:
            async with await self._client.chat.completions.create(
                model=reply.model,
                stream=True,
                stream_options={"include_usage": True},
                extra_body=options,
                **request,
            ) as stream:
                async for chunk in stream:
                    if cut_off(reply.add(chunk)):
                        reply.cut = "chant"
                        return reply
        except openai.APIError as error:
            if reply.finish is None:  # Otherwise only the usage is lost.
                raise self._explain(error, reply.model) from None
        except ValueError:
            raise RequestError(f"{self._server} sent an event that is not JSON.", 0) from None
        if not reply.begun:
            raise RequestError(f"{self._server} sent no stream of events. Check the base URL.", 0)
        if reply.finish in (None, "error"):
            raise RequestError(f"The reply from {self._server} broke off.", 0)
        return reply

    def _explain(self, error: Exception, model: str) -> RequestError:
        import openai

        server = self._server
        if isinstance(error, openai.APIConnectionError):
            return RequestError(f"The connection to {server} failed. Check the base URL.", 0)
        body = getattr(error, "body", None)
        said = str(fields(body).get("message") or body or "")
        if len(self._client.api_key) >= 8:
            said = said.replace(self._client.api_key, "***")
        said = said and f": {excerpt(said, 240).rstrip('.')}"
        if not isinstance(error, openai.APIStatusError):
            return RequestError(f"The reply from {server} broke off{said}.", 0)
        status = error.status_code
        if status == 401:
            return RequestError(f"{server} refused the API key (401). Check OPENAI_API_KEY.")
        if status == 404:
            return RequestError(f"{server} has no model {model!r}, or the base URL is wrong{said}.")
        message = f"{server} answered {status} for {model!r}{said}."
        if status not in (408, 409, 429) and status < 500:
            return RequestError(message)
        try:
            return RequestError(message, max(0, float(error.response.headers["retry-after"])))
        except (KeyError, ValueError):
            return RequestError(message, 0)
