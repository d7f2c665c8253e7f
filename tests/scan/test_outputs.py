import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from loopfuse import Config
from tests.scan.runs import loopfuse, looping, save

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs modes and links")


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Config(semantic=False).save("quick.toml")
    Path(save(tmp_path, looping())).rename("runs.html")
    Path("link.html").symlink_to("runs.html")
    Path("to-new.html").symlink_to("new")
    Path("logs").mkdir()
    os.link("runs.html", "logs/runs.jsonl")
    Path("labels.html").write_text("id,loop\nloop,yes\n")
    Path("settings.html").write_text("semantic = false\n")
    umask = os.umask(0)
    yield
    os.umask(umask)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("option", ["--html", "--labels-out"])
@pytest.mark.parametrize("exists", [False, True])
def test_outputs_are_private_also_in_place_of_a_public_file(option, exists):
    Path("old").touch(0o666)
    if exists:
        os.link("old", "new")
    with open("old", "rb") as opened_by_another:
        result = loopfuse("scan", "logs", "--config", "quick.toml", option, "to-new.html")
        assert (result.exit_code, opened_by_another.read()) == (0, b"")
    assert stat.S_IMODE(Path("new").stat().st_mode) == 0o600
    assert b"loop" in Path("to-new.html").read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        "scan logs --html new --labels-out new",
        "scan logs --html new --labels-out logs/../NEW",
        "scan logs --html to-new.html --labels-out new",
        "scan runs.html --html runs.html",
        "scan runs.html --html link.html",
        "scan logs --html runs.html",
        "scan logs --labels-out logs/runs.jsonl",
        "eval logs --labels labels.html --html labels.html",
        "demo --config settings.html --html settings.html",
        "tune logs -o new --html new",
        "tune logs --config settings.html --html settings.html",
    ],
)
def test_an_output_is_no_other_output_and_no_input(command):
    before, result = contents(), loopfuse(*command.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert "is the same file as" in result.stderr
    assert contents() == before


@pytest.mark.parametrize(("stream", "mode"), [("stdin", "rb"), ("stdout", "ab")])
def test_nor_is_it_a_redirected_stream(stream, mode):
    before = contents()
    command = ["-c", "from loopfuse.cli import main; main()", "scan", "-", "--html", "runs.html"]
    with open("runs.html", mode) as file:
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, stream: file}
        result = subprocess.run([sys.executable, *command], **streams)
    assert b"same file as standard" in result.stderr
    assert contents() == before


def test_a_model_is_not_exported_over_itself():
    result = loopfuse("model", "export", "logs", "--to", ".")
    assert result.exit_code == 2
    assert "over the model" in result.stderr


def test_reports_and_the_terminal_show_no_credential(tmp_path):
    key = "ghp_" + "Zq7" * 12
    run = looping()
    for message in run["messages"]:
        message["content"] = f"{'so ' * 20}{key} {'on ' * 300}{key}"
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = '{"password": "Zq7Zq7"}'
    arguments = ("--config", "quick.toml", "--html", "new", "--explain", run["id"])
    shown = loopfuse("scan", save(tmp_path, run), *arguments).output, Path("new").read_text()
    assert all("hidden" in text and "Zq7" not in text for text in shown)
