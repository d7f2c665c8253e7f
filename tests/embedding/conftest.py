import shutil

import pytest
from huggingface_hub import hf_hub_download

from loopfuse.embedding.cache import pull
from loopfuse.embedding.manifest import find_folder, read_manifest


@pytest.fixture(scope="session")
def small():
    """The entry of the model that is quickest to build."""
    return find_folder("all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def sources(small):
    """Its published files. With these in Hugging Face's cache, a build downloads nothing."""
    manifest = read_manifest(small)
    return {
        name: hf_hub_download(manifest.source, name, revision=manifest.revision)
        for name in manifest.sha256
    }


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty model cache, for this process and its children."""
    monkeypatch.setenv("LOOPFUSE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def original(small, sources, tmp_path_factory):
    return pull(small.name, cache_dir=tmp_path_factory.mktemp("cache"))


@pytest.fixture
def built(original, cache):
    """A build of the small model in ``cache``, which a test may damage."""
    return shutil.copytree(original, cache / original.name)
