"""Where sessions and budgets are kept: in memory, or in Redis for many workers."""

from loopfuse.errors import ConfigError
from loopfuse.stores.base import Store
from loopfuse.stores.memory import MemoryStore
from loopfuse.stores.redis import RedisStore

__all__ = ["MemoryStore", "RedisStore", "Store", "open_store"]


def open_store(store: str | Store | None) -> Store:
    """The store that a URL names. ``None`` is memory."""
    if store is None or store == MemoryStore.url:
        return MemoryStore()
    if isinstance(store, str):
        return RedisStore(store)
    if not isinstance(store, MemoryStore):  # Such as a Redis client, which would share nothing.
        raise ConfigError(f"store must be a URL or a RedisStore, not {type(store).__name__}")
    return store
