"""Where sessions and budgets are kept: in memory, or in Redis for many workers."""

from loopfuse.stores.base import Store
from loopfuse.stores.memory import MemoryStore
from loopfuse.stores.redis import RedisStore

__all__ = ["MemoryStore", "RedisStore", "Store", "open_store"]


def open_store(store: str | Store | None) -> Store:
    """The store that a URL names. ``None`` is memory."""
    if store is None or store == MemoryStore.url:
        return MemoryStore()
    return RedisStore(store) if isinstance(store, str) else store
