"""The entry point: one per process, shared by all agents."""

import inspect
import json
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from loopfuse._detection.pipeline import Pipeline
from loopfuse._detection.text import encode
from loopfuse._session.clock import Clock, steady
from loopfuse._session.engine import Components
from loopfuse._session.events import Subscriber
from loopfuse._session.local import LocalCopy
from loopfuse._session.registry import Entry
from loopfuse._session.replica import Replicas
from loopfuse._session.state import unpack_snapshot
from loopfuse._values import expect
from loopfuse.config import Config
from loopfuse.errors import ConfigError, InputError
from loopfuse.rules import Rule
from loopfuse.session import Session
from loopfuse.stores import Store, open_store
from loopfuse.stores.client import StoreClient
from loopfuse.stores.memory import PeriodTotals

if TYPE_CHECKING:
    from loopfuse.embedding.encoder import Encoder


class Detector:
    """Holds the model, the settings and the sessions. Thread-safe, and safe to fork.

    ``store`` is a Redis URL or a ``Store``, to share sessions between workers. ``clock`` times the
    steps that have no timestamp; ``None`` is for replays, where the rules on time then abstain.
    ``embedder`` replaces the model that the settings name. ``rules`` are checked on every step.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        store: str | Store | None = None,
        clock: Clock | None = time.time,
        embedder: "Encoder | None" = None,
        rules: Sequence[Rule] = (),
    ) -> None:
        if not isinstance(config, Config | None):
            raise ConfigError("Detector takes a Config: see Config.preset and Config.load")
        if not isinstance(rules, Sequence) or not all(
            callable(rule) and not inspect.iscoroutinefunction(rule) for rule in rules
        ):
            raise ConfigError("rules must be a list of sync functions that take a StepContext")
        self.config = config = config or Config()
        self.store = open_store(store)
        self.encoder = (embedder or _load_encoder(config)) if config.semantic else None
        idle = config.session_idle_seconds
        client = None if self.store is None else StoreClient(self.store)
        self._replicas = client and Replicas(client, idle, max(idle, config.totals_idle_seconds))
        pipeline = Pipeline(config, self.encoder, rules)
        self._components = Components.build(
            config, pipeline, client or PeriodTotals(), clock and steady(clock)
        )

    def session(
        self,
        id: str | None = None,
        goal: str | None = None,
        *,
        client: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        parent: Session | None = None,
    ) -> Session:
        """The session with this id, new if need be. With no id, a new one.

        A goal that differs from the last one given starts a turn. ``client`` says whose hourly and
        daily budgets it draws on. ``metadata`` is passed on, as JSON values, to subscribers.
        ``parent`` makes it a sub-agent, as using it inside ``with parent:`` does.
        """
        expect(str, goal or "", "goal")
        if parent is not None:
            expect(Session, parent, "parent")
        client = None if client is None else encode(_name(client, "client")).decode()
        session = self._get(uuid.uuid4().hex if id is None else _name(id, "session id"))
        session._entry.parent = parent or session._entry.parent
        if goal or client is not None or metadata is not None:
            session._configure(goal, client, None if metadata is None else _json(metadata))
        return session

    def restore(self, snapshot: bytes) -> Session:
        """The session that a snapshot was taken of, put back as it was then."""
        session = self._get(unpack_snapshot(snapshot)[0])
        session._restore(snapshot)
        return session

    def subscribe(self, callback: Subscriber) -> Callable[[], None]:
        """Call ``callback(event)`` for all that happens, in the agent's thread: keep it quick.

        Returns a function that ends the subscription.
        """
        subscribers = self._components.events.subscribers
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

    def _get(self, session_id: str) -> Session:
        session: Session = self._components.registry.get(session_id, self._make)
        return session

    def _make(self, session_id: str) -> tuple[Session, Entry]:
        budgets, replicas = self._components.budgets, self._replicas
        copy = replicas.open(budgets, session_id) if replicas else LocalCopy(budgets)
        entry = Entry(session_id, copy)
        return Session(self._components, entry), entry


def _load_encoder(config: Config) -> "Encoder":
    from loopfuse.embedding.encoder import load_encoder

    return load_encoder(config.model, cache_dir=config.cache_dir, download=config.download)


def _name(value: object, what: str) -> str:
    """A blank name usually comes from a missing header, and would merge everyone who lacks it."""
    if not (name := str(value)).strip():
        raise InputError(f"the {what} is blank; pass None if there is none")
    return name


def _json(metadata: Mapping[str, Any]) -> str:
    try:
        return json.dumps(dict(metadata), default=str)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"metadata must be a mapping that JSON can hold: {error}") from None
