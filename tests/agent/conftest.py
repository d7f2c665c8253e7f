from contextlib import ExitStack

import pytest

from benchmarks.chat_server import ChatServer
from loopfuse import Config, Detector
from loopfuse.agent import Agent


@pytest.fixture(autouse=True)
def _no_real_account(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def detector():
    return Detector()


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda script: servers.enter_context(ChatServer(script))


@pytest.fixture
def scripted(serve):
    """Makes an agent and the local server that plays its model."""

    def make(script, tools=(), *, model="small", config=None, endpoint=None, **options):
        server = serve(script)
        detector = Detector(Config(**config or {}))
        endpoint = server.endpoint(**endpoint or {})
        return Agent(model, tools, endpoint=endpoint, detector=detector, **options), server

    return make
