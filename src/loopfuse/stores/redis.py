"""Sessions and budgets in Redis or Valkey, for many workers."""

import hashlib
import logging
import math
import os
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any

from loopfuse.errors import ConfigError
from loopfuse.stores.base import FORMAT, Answer, Spent, Unreachable, Window, Write
from loopfuse.stores.memory import MemoryStore

log = logging.getLogger("loopfuse")


class RedisStore(MemoryStore):
    """One hash for each session, and one for each client's hour and day.

    ``timeout`` limits each wait for the server. After a failure the server is left alone for
    ``retry_after`` seconds. ``prefix`` keeps applications that share a server apart.
    """

    def __init__(
        self, url: str, *, prefix: str = "loopfuse", timeout: float = 0.5, retry_after: float = 5.0
    ) -> None:
        try:
            import redis
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise ConfigError('a Redis store needs: pip install "loopfuse[redis]"') from None
        super().__init__()  # The totals as last seen, with what is unsent.
        try:
            self._redis = redis.Redis.from_url(
                url,
                socket_timeout=timeout,
                socket_connect_timeout=timeout,
                retry=Retry(NoBackoff(), 0),  # A write that is sent again could count twice.
            )
        except ValueError:  # Its text may quote the URL, and so a password.
            raise ConfigError(
                "store must be memory://, or a redis://, rediss:// or unix:// URL"
            ) from None
        pool = self._redis.connection_pool
        pool.connection_kwargs["decode_responses"] = False  # A URL shared with the host may ask.
        try:
            pool.connection_class(**pool.connection_kwargs)  # This does not connect.
        except (TypeError, redis.RedisError) as error:
            raise ConfigError(f"the store's URL has an option that Redis lacks: {error}") from None
        self.url = url
        self.timeout = timeout
        self._errors = (redis.RedisError, OSError)
        self._script = self._redis.register_script((files(__package__) / "sync.lua").read_bytes())
        self._prefix = f"{prefix}:{FORMAT}"
        self._retry_after = retry_after
        self._retry_at: float | None = None
        self._unsent: dict[Window, Spent] = {}
        self._pid = os.getpid()

    def spend(self, windows: list[Window], bill: Spent) -> None:
        """Note spending that could not go with its session's write."""
        super().spend(windows, bill)
        with self._guard.lock:
            unsent = self._own_unsent()
            for window in windows:
                unsent[window] = bill.plus(unsent.get(window, Spent()))

    def sync(
        self, session_id: str, head: str, write: Write | None, windows: list[Window], idle: float
    ) -> Answer:
        """In one round trip, write if ``head`` is still the latest, or else learn what is."""
        key = self._key("session", session_id)
        keys = [key, f"{key}:lease", *map(self._window_key, windows)]
        new, fields, whole, bill = write or Write("", {}, False)
        arguments: list[Any] = [head, new, "*" if whole else "\n".join(fields), math.ceil(idle)]
        arguments += [*bill, *(2 * window.seconds for window in windows)]
        for field in fields.items():
            arguments += field
        outcome, latest, flat, *totals = self._ask(lambda: self._script(keys, arguments))
        if totals:
            with self._guard.lock:
                for window, (tokens, cost) in zip(windows, totals, strict=True):
                    seen = Spent(float(tokens or 0), float(cost or 0))
                    self._put(window, seen.plus(self._unsent.get(window, Spent())))
        found = {
            name.decode("utf-8", "replace"): value
            for name, value in zip(flat[::2], flat[1::2], strict=True)
            if name != b"version" and not name.startswith(b"log:")
        }
        return Answer(outcome.decode(), latest.decode(), found)

    def script(self, source: bytes, kind: str) -> Callable[[str, list[Any]], Any]:
        """A function that runs Lua on the key of a name, or raises ``Unreachable``."""
        script = self._redis.register_script(source)
        return lambda name, arguments: self._ask(lambda: script([self._key(kind, name)], arguments))

    @property
    def resting(self) -> bool:
        """The server failed lately, and is not to be tried again yet."""
        return self._retry_at is not None and time.monotonic() < self._retry_at

    def _ask(self, command: Callable[[], Any]) -> Any:
        if self.resting:
            raise Unreachable
        if failing := self._retry_at is not None:
            self._retry_at = time.monotonic() + self._retry_after  # One thread tries, not all.
        try:
            if self._unsent:
                self._send_unsent()
            reply = command()
        except self._errors as error:
            with self._guard.lock:
                first = self._retry_at is None
                self._retry_at = time.monotonic() + self._retry_after
            if first:
                log.warning("Redis failed, so sessions go on in this process alone: %s", error)
            raise Unreachable from error
        if failing:
            self._retry_at = None
            log.warning("Redis is back.")
        return reply

    def _send_unsent(self) -> None:
        # A hung server may still carry out what timed out, so first see that it answers.
        self._redis.ping()
        with self._guard.lock:
            unsent, self._unsent = self._own_unsent(), {}
        try:
            with self._redis.pipeline() as pipeline:
                for window, bill in unsent.items():
                    key = self._window_key(window)
                    pipeline.hincrbyfloat(key, "tokens", bill.tokens)
                    pipeline.hincrbyfloat(key, "cost", bill.cost)
                    pipeline.expire(key, 2 * window.seconds)
                pipeline.execute()
        except self._errors:
            with self._guard.lock:
                for window, bill in unsent.items():
                    self._unsent[window] = bill.plus(self._unsent.get(window, Spent()))
            raise

    def _own_unsent(self) -> dict[Window, Spent]:
        if self._pid != os.getpid():  # What was unsent at a fork is the parent's to send.
            self._pid, self._unsent = os.getpid(), {}
        return self._unsent

    def _window_key(self, window: Window) -> str:
        return self._key(f"client:{window.seconds}:{window.number}", window.client)

    def _key(self, kind: str, name: str) -> str:
        # Ids are any text of any length, and may be personal.
        digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
        return f"{self._prefix}:{kind}:{digest[:32]}"
