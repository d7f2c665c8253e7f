"""A real redis-server for tests. Import both fixtures where ``redis_url`` is needed."""

import shutil
import signal
import socket
import subprocess
import tempfile
import time

import pytest
import redis


class RedisServer:
    """A server of the test's own, on a free port of the loopback interface."""

    def __init__(self):
        self.program = shutil.which("redis-server") or shutil.which("valkey-server")
        if self.program is None:
            pytest.skip("redis-server is not installed")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._folder = tempfile.TemporaryDirectory()

    def start(self):
        options = ["--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        self._process = subprocess.Popen(
            [self.program, *options], cwd=self._folder.name, stdout=subprocess.DEVNULL
        )
        while self._process.poll() is None:
            try:
                self.client.ping()
                return
            except redis.ConnectionError:
                time.sleep(0.005)
        raise RuntimeError("redis-server did not start")

    def stop(self, *, keep_data=False):
        if keep_data:
            self.client.save()
        self._process.kill()
        self._process.wait()

    def freeze(self):
        """Accept connections and commands, and answer none."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)
        self.client.ping()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.client.close()
        self._folder.cleanup()


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """The URL of an empty Redis."""
    redis_server.client.flushall()
    return redis_server.url
