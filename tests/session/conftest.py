import itertools

import pytest

from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.stores import MemoryStore, RedisStore
from tests.session.helpers import Clock
from tests.stores.redis_server import redis_server, redis_url  # noqa: F401


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["local", "memory", "redis"])
def make(request, clock):
    """Makes detectors from settings. A test that uses it runs with each store, and none."""
    url = request.getfixturevalue("redis_url") if request.param == "redis" else None
    numbers = itertools.count()

    def make(*, clock=clock, rules=(), **settings):
        store = url and RedisStore(url, prefix=f"test{next(numbers)}", timeout=20)
        store = MemoryStore() if request.param == "memory" else store
        return Detector(
            Config(**{"semantic": False, **settings}), store=store, clock=clock, rules=rules
        )

    return make
