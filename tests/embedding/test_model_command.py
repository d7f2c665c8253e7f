import shutil
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from loopfuse.cli.model import app
from loopfuse.embedding import manifest as files
from loopfuse.embedding.encoder import load_encoder
from loopfuse.errors import ModelError


def model(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout.strip()


def test_list_tells_what_is_ready(built):
    first, second = model("list").split(f"{files.DEFAULT_MODEL} (default)")
    assert f"ready in {built}" in first
    assert "not pulled" in second


def test_pull_prints_the_folder(small, built):
    assert model("pull", small.name) == str(built)


def test_a_pulled_folder_works_on_an_offline_host(small, built, cache, tmp_path, monkeypatch):
    model("pull", small.name, "--to", tmp_path / "copy")
    (tmp_path / "copy" / files.TABLE).write_bytes(b"cut short")
    model("pull", small.name, "--to", tmp_path / "copy")
    moved = (tmp_path / "copy").rename(tmp_path / "모델")
    shutil.rmtree(cache)
    monkeypatch.setenv("LOOPFUSE_OFFLINE", "1")
    assert load_encoder(str(moved)).id == built.name
    assert not cache.exists()


def test_pull_onto_itself_loses_nothing(small, built):
    model("pull", small.name, "--to", built)
    assert files.is_intact(built)


@pytest.mark.usefixtures("built")
def test_pull_overwrites_nobodys_files(small, tmp_path):
    (tmp_path / files.MANIFEST).write_text("mine")
    with pytest.raises(ModelError, match="holds other files"):
        model("pull", small.name, "--to", tmp_path)
    assert (tmp_path / files.MANIFEST).read_text() == "mine"


def test_export_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "loopfuse.embedding.export", raising=False)
    with pytest.raises(ModelError, match="`export` extra"):
        model("export", "owner/name")


@pytest.mark.usefixtures("cache")
def test_export_makes_the_shipped_entry(small, original, tmp_path):
    pytest.importorskip("sentence_transformers", reason="needs the export extra")
    shipped = files.read_manifest(small)
    entry = model("export", shipped.source, "--to", tmp_path)
    exported = files.read_manifest(tmp_path / small.name)
    assert (exported.sha256, exported.calibration) == (shipped.sha256, shipped.calibration)
    ours, theirs = (load_encoder(folder).embed("hello") for folder in (entry, str(original)))
    assert np.dot(ours, theirs) > 0.99
