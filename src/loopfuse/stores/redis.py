"""Sessions and budgets in Redis or Valkey."""

import hashlib
import math
import sys
import time
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any

from loopfuse.errors import ConfigError
from loopfuse.stores.base import Change, Period, Record, Totals
from loopfuse.stores.breaker import CircuitBreaker


class RedisStore:
    """Two hashes for each session, of which the small one lives longer, and one for each period.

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
        pool.connection_kwargs["decode_responses"] = False  # Even if the URL asks for text.
        # A thread holds one connection at most, and a full pool would look like an outage.
        pool.max_connections = sys.maxsize
        try:
            pool.connection_class(**pool.connection_kwargs)  # This does not connect.
        except (TypeError, redis.RedisError) as error:
            raise ConfigError(f"the store's URL has an option that Redis lacks: {error}") from None
        self.url, self.timeout, self.retry_after = url, timeout, retry_after
        self._read, self._write = (
            self._redis.register_script((files(__package__) / name).read_bytes())
            for name in ("read.lua", "write.lua")
        )
        # The 1 never changes with the format of the values: that would orphan all stored budgets.
        self._prefix = f"{prefix}:1"

    def read(self, session_id: str, version: str, periods: Sequence[Period]) -> Record:
        keys = [self._key("session", session_id), self._key("totals", session_id)]
        keys += map(self._period_key, periods)
        stored, partial, flat, *totals = self._read(keys, [version])
        fields = {
            name.decode("utf-8", "replace"): value
            for name, value in zip(flat[::2], flat[1::2], strict=True)
            if name != b"version" and not name.startswith(b"log:")
        }
        spent = [(float(tokens or 0), float(cost or 0)) for tokens, cost in totals]
        return Record(stored.decode(), fields, spent, bool(partial))

    def write(self, session_id: str, change: Change) -> bool:
        key = self._key("session", session_id)
        keys = [key, self._key("totals", session_id), f"{key}:lease"]
        keys += map(self._period_key, change.periods)
        names = "*" if change.replace else "\n".join(change.fields)
        arguments: list[Any] = [change.expected, change.version, names]
        arguments += [math.ceil(change.window_ttl), math.ceil(change.ttl)]
        arguments += [*change.spent, *(2 * period.seconds for period in change.periods)]
        for field in change.fields.items():
            arguments += field
        deadline = time.monotonic() + self.timeout
        while (
            outcome := self._write(keys, arguments)
        ) == b"leased" and time.monotonic() < deadline:
            time.sleep(0.001)
        return bool(outcome == b"written")

    def spend(self, period: Period, spent: Totals) -> None:
        # A hung server may still run a command that timed out, so first see that it answers.
        self._redis.ping()
        key = self._period_key(period)
        with self._redis.pipeline() as pipeline:
            pipeline.hincrbyfloat(key, "tokens", spent[0])
            pipeline.hincrbyfloat(key, "cost", spent[1])
            pipeline.expire(key, 2 * period.seconds)
            pipeline.execute()

    def script(self, source: bytes, kind: str) -> Callable[[str, list[Any]], Any]:
        """A function that runs Lua on the key for a name, or raises ``Unreachable``."""
        script, breaker = self._redis.register_script(source), CircuitBreaker(self)
        return lambda name, values: breaker.call(lambda: script([self._key(kind, name)], values))

    def _period_key(self, period: Period) -> str:
        return self._key(f"client:{period.seconds}:{period.number}", period.client)

    def _key(self, kind: str, name: str) -> str:
        # Ids are any text of any length, and may be personal data.
        digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()
        return f"{self._prefix}:{kind}:{digest[:32]}"
