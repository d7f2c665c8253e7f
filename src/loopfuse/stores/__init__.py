"""Stores, through which many workers share sessions and budgets."""

from loopfuse.errors import ConfigError
from loopfuse.stores.base import Change, Period, Record, Store
from loopfuse.stores.memory import MemoryStore
from loopfuse.stores.redis import RedisStore

__all__ = ["Change", "MemoryStore", "Period", "Record", "RedisStore", "Store", "open_store"]


def open_store(store: str | Store | None) -> Store | None:
    """The store that a URL names. With ``None`` or ``memory://``, nothing is shared."""
    if store is None or store == "memory://":
        return None
    if isinstance(store, str):
        return RedisStore(store)
    if not isinstance(store, Store):
        raise ConfigError(
            "store must be a URL, or a Store with the methods read, write and spend, "
            f"not {type(store).__name__}"
        )
    return store
