import hashlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from loopfuse.embedding import manifest as files
from loopfuse.embedding.cache import built_folder
from loopfuse.embedding.encoder import load_encoder
from loopfuse.errors import ModelError


@pytest.fixture
def hub(small, sources, tmp_path, monkeypatch):
    """A local stand-in for Hugging Face, and an empty Hugging Face cache."""
    served = {name: Path(path).read_bytes() for name, path in sources.items()}
    downloads = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            content = served.get(name, b"")
            self.send_response(200 if name in served else 404)
            self.send_header("X-Repo-Commit", files.read_manifest(small).revision)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return name

        def do_GET(self):
            if (name := self.do_HEAD()) in served:
                downloads.append(name)
                self.wfile.write(served[name])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hf"))
        yield SimpleNamespace(served=served, downloads=downloads)
        server.shutdown()


def start_loading(entry):
    script = f"from loopfuse.embedding.encoder import *; load_encoder({entry.name!r}).embed('a')"
    return subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)


def folders(cache):
    return [path for path in cache.iterdir() if path.is_dir()]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_two_first_uses_at_once_download_and_build_once(small, cache, hub, tmp_path):
    processes = [start_loading(small) for _ in range(2)]
    progress = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], progress
    assert sorted(hub.downloads) == [files.WEIGHTS, files.TOKENIZER]
    assert progress.count("converting") == 1
    assert folders(cache) == [built_folder(small)]
    assert not list(tmp_path.rglob(files.WEIGHTS))


@pytest.mark.usefixtures("sources")
@pytest.mark.parametrize("victim", ["host", "worker"])
def test_a_killed_build_leaves_nothing_in_the_way(small, cache, victim):
    with start_loading(small) as host:
        next(line for line in host.stderr if "converting" in line)
        (worker,) = psutil.Process(host.pid).children()
        (host if victim == "host" else worker).kill()
        rest = host.stderr.read()  # Ends only when both have gone.
    assert "ready" not in rest
    assert ("to try again" in rest) == (victim == "worker")
    assert not built_folder(small).exists()

    assert load_encoder(small.name).embed("hello").any()
    assert folders(cache) == [built_folder(small)]


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink])
@pytest.mark.parametrize("name", [*files.BUILT, files.CHECKSUMS])
def test_damage_is_noticed(small, built, name, damage):
    damage(built / name)
    with pytest.raises(ModelError, match="is damaged"):
        load_encoder(small.name, download=False)


def test_a_damaged_cache_is_built_again_the_same(small, built, original):
    flip_a_bit(built / files.TABLE)
    vector = load_encoder(small.name).embed("hello")
    assert np.array_equal(vector, load_encoder(str(original)).embed("hello"))
    assert files.is_intact(built)


def test_a_damaged_folder_of_the_users_is_left_alone(built):
    flip_a_bit(built / files.NETWORK)
    with pytest.raises(ModelError, match=r"is damaged.*model pull --to"):
        load_encoder(str(built))


def test_loading_writes_nothing_so_a_cache_can_be_read_only(small, cache, built):
    def times():
        return {path: path.stat().st_mtime_ns for path in [cache, *cache.rglob("*")]}

    before = times()
    assert load_encoder(small.name).id == built.name
    assert times() == before


def test_a_cache_that_cannot_be_written_is_named(small, cache):
    cache.touch()  # Unlike permissions, this stops root too.
    with pytest.raises(ModelError, match=r"cannot be used.*LOOPFUSE_CACHE.*semantic = false"):
        load_encoder(small.name)


@pytest.mark.parametrize(("switch", "value"), [("LOOPFUSE_OFFLINE", "1"), ("HF_HUB_OFFLINE", "On")])
def test_downloads_can_be_forbidden(small, cache, hub, monkeypatch, switch, value):
    monkeypatch.setenv(switch, value)
    with pytest.raises(ModelError, match=rf"forbidden by {switch}.*model pull.*semantic = false"):
        load_encoder(small.name)
    assert not hub.downloads
    assert not cache.exists()


def test_a_download_with_the_wrong_checksum_is_refused(small, cache, hub):
    hub.served[files.WEIGHTS] = b"<html>Please sign in</html>"
    with pytest.raises(ModelError, match=r"model\.safetensors.*checksum"):
        load_encoder(small.name)
    assert not folders(cache)


def test_a_failed_download_says_what_to_do(small, cache, hub):
    hub.served.clear()
    with pytest.raises(ModelError, match=r"downloading.*404.*model pull --to.*semantic = false"):
        load_encoder(small.name)
    assert not folders(cache)


def test_a_build_that_misses_its_reference_vectors_is_refused(small, sources, cache, tmp_path):
    """Its source is a local folder, which needs no leave to download."""
    entry = shutil.copytree(small, tmp_path / "entry")
    local = {"source": str(Path(sources[files.WEIGHTS]).parent), "revision": None}
    manifest = json.loads((entry / files.MANIFEST).read_text())
    (entry / files.MANIFEST).write_text(json.dumps(manifest | local))
    with np.load(small / files.REFERENCE) as file:
        np.savez(entry / files.REFERENCE, texts=file["texts"], vectors=file["vectors"][::-1])
    with pytest.raises(ModelError, match="cosine of only"):
        load_encoder(str(entry), download=False)
    assert not folders(cache)


def test_an_unknown_model_lists_the_known_ones():
    with pytest.raises(ModelError, match=r"'minilm' is neither.*all-MiniLM-L6-v2.*model export"):
        load_encoder("minilm")


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"name": "../up"}'])
def test_a_bad_manifest_is_named(tmp_path, content):
    (tmp_path / files.MANIFEST).write_bytes(content)
    with pytest.raises(ModelError, match=r"manifest\.json is not a model manifest"):
        load_encoder(str(tmp_path))
