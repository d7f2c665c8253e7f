"""The entry point: one per process, shared by all agents."""

import json
import time
import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from loopfuse.config import Config
from loopfuse.errors import ConfigError, InputError
from loopfuse.judge import Judge
from loopfuse.keeping.announcer import Announcer, Subscriber
from loopfuse.keeping.budgets import Budgets
from loopfuse.keeping.clerk import Rules
from loopfuse.keeping.clock import Clock, steady
from loopfuse.keeping.keeper import Keeper
from loopfuse.keeping.referee import Referee
from loopfuse.keeping.replica import Link, Replica
from loopfuse.keeping.shelf import Seat, Shelf
from loopfuse.keeping.state import unpack_snapshot
from loopfuse.keeping.wording import Wording
from loopfuse.layers.text import encode
from loopfuse.session import Session, expect
from loopfuse.stores import RedisStore, Store, open_store

if TYPE_CHECKING:
    from loopfuse.embedding.encoder import Encoder


class Detector:
    """Holds the model, the settings and the sessions. Thread-safe, and safe to fork.

    ``store`` is a Redis URL, to share sessions between workers. ``clock`` times the steps that have
    no timestamp; ``None`` is for replays, where the rules on time then abstain. ``embedder``
    replaces the model that the settings name, and ``judge`` the loop detection that they describe.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        store: str | Store | None = None,
        clock: Clock | None = time.time,
        embedder: "Encoder | None" = None,
        judge: Judge | None = None,
    ) -> None:
        if not isinstance(config, Config | None):
            raise ConfigError("Detector takes a Config: see Config.preset and Config.load")
        self.config = config = config or Config()
        self.store = open_store(store)
        self.encoder = (embedder or _load_encoder(config)) if config.semantic else None
        judging_clock = clock and steady(clock)
        self._rules = Rules(
            config,
            judge or Judge(config.loops, config.tools, self.encoder),
            Budgets(config, self.store, judging_clock),
            Wording(config),
            judging_clock,
            self.encoder.id if self.encoder else "none",
        )
        self._shelf: Shelf[Session] = Shelf(
            config.max_sessions, config.session_idle_seconds, judging_clock or time.monotonic
        )
        self._announcer = Announcer()
        self._link = None
        if isinstance(self.store, RedisStore):
            self._link = Link(self.store, config.session_idle_seconds)

    def session(
        self,
        id: str | None = None,
        goal: str | None = None,
        *,
        client: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Session:
        """The session with this id, new if need be. With no id, a new one.

        A goal that differs from the last one given starts a turn. ``client`` says whose hourly and
        daily budgets it draws on. ``metadata`` is passed on, as JSON values, to subscribers.
        """
        expect(str, goal or "", "goal")
        session_id = uuid.uuid4().hex if id is None else str(id)
        session = self._shelf.get(session_id, lambda: self._make(session_id))
        if goal or client is not None or metadata is not None:
            client = None if client is None else encode(str(client)).decode()
            session._run(Referee.open, goal, client, None if metadata is None else _json(metadata))
        return session

    def restore(self, snapshot: bytes) -> Session:
        """The session that a snapshot was taken of, put back as it was then."""
        session = self.session(unpack_snapshot(snapshot)[0])
        session._run(lambda referee: referee.state.become(unpack_snapshot(snapshot)[1]))
        return session

    def subscribe(self, callback: Subscriber) -> Callable[[], None]:
        """Call ``callback(event)`` for all that happens, in the agent's thread: keep it quick.

        Returns a function that ends the subscription.
        """
        subscribers = self._announcer.subscribers
        subscribers.append(callback)

        def unsubscribe() -> None:
            if callback in subscribers:
                subscribers.remove(callback)

        return unsubscribe

    def similarity(self, a: str, b: str) -> float:
        """The true cosine of two texts' embeddings."""
        if self.encoder is None:
            raise ConfigError("similarity needs the embedding model, and semantic is false")
        for text in (a, b):
            expect(str, text, "similarity")
        return min(float(self.encoder.embed(a) @ self.encoder.embed(b)), 1.0)

    def _make(self, session_id: str) -> tuple[Session, Seat]:
        budgets = self._rules.budgets
        keeper = Replica(budgets, self._link, session_id) if self._link else Keeper(budgets)
        seat = Seat(session_id, keeper)
        return Session(seat, self._rules, self._shelf, self._announcer), seat


def _load_encoder(config: Config) -> "Encoder":
    from loopfuse.embedding.encoder import load_encoder

    return load_encoder(config.model, cache_dir=config.cache_dir, download=config.download)


def _json(metadata: Mapping[str, Any]) -> str:
    try:
        return json.dumps(dict(metadata), default=str)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"metadata must be a mapping that JSON can hold: {error}") from None
