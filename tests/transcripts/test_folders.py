"""Which files of a folder are read, and that no step counts twice."""

import json
from pathlib import Path

import pytest

from loopfuse.errors import InputError
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts import Prompt, read_runs
from loopfuse.transcripts.files import zstd
from loopfuse.tuning.dataset import load
from tests.transcripts import spell
from tests.transcripts.spell import essence, jsonl, reply, user

GOOD = jsonl([user("go"), reply("Done.")])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content=GOOD):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def ids(*paths, **options):
    return [run.id for run in load(paths, None, options.get("format")).runs]


def test_compressed_rotated_and_linked_files_are_found():
    save("logs/a.jsonl.zst", zstd.compress(GOOD.encode()))
    save("logs/b.jsonl.1")
    save("elsewhere/c.json")
    Path("logs/linked").symlink_to("../elsewhere")
    Path("logs/circle").symlink_to(".")
    assert ids("logs") == ["logs/a.jsonl.zst:1", "logs/b.jsonl.1:1", "logs/linked/c.json:1"]


@pytest.mark.parametrize("name", [".a.json", ".hidden/a.json", "a.jsonl.bak", "a.tar.gz", "a.log"])
def test_what_may_be_a_transcript_is_not_left_out_in_silence(caplog, name):
    for path in ("logs/b.json", f"logs/{name}", "logs/notes.md"):
        save(path)
    assert ids("logs") == ["logs/b.json:1"]
    [warning] = caplog.messages
    assert warning.endswith(f": {name.partition('/')[0]}")


def test_other_compressions_and_broken_links_are_errors():
    save("logs/a.jsonl.xz")
    Path("logs/b.json").symlink_to("gone.json")
    packed, broken = map(str, read_runs(["logs"]))
    assert "a.jsonl.xz: only gzip and Zstandard" in packed
    assert "b.json: cannot be read" in broken


def test_a_file_counts_once_however_it_is_named(tmp_path):
    save("logs/a.json")
    Path("link.json").symlink_to("logs/a.json")
    Path("logs/b.json").hardlink_to("logs/a.json")
    paths = ["logs/a.json", "logs", "link.json", tmp_path / "logs", "./logs/a.json"]
    assert ids(*paths) == [run.id for run in read_runs(paths)] == ["logs/a.json:1"]


@pytest.mark.parametrize("format", [None, "openai"])
@pytest.mark.parametrize(
    "stray",
    [
        '{"name": "app", "type": "module"}',
        '{\n"name": "app",\n"scripts": {}\n}',
        '{"messages": {"hello": "Hallo"}}',
        '{"display": "ls"}\n' * 200,
        "[1, 2]",
    ],
    ids=range(5),
)
def test_other_json_is_left_out_of_a_folder_but_refused_by_name(caplog, stray, format):
    save("logs/package.json", stray)
    with pytest.raises(InputError, match="holds no"):
        ids("logs", format=format)
    save("logs/run.json")
    assert ids("logs", format=format) == ["logs/run.json:1"]
    assert caplog.messages[-1].endswith("hold no transcript: package.json")
    with pytest.raises(InputError, match=r"package\.json"):
        ids("logs", "logs/package.json", format=format)


@pytest.mark.parametrize(
    "damaged",
    [
        "",
        GOOD[:-9],
        '{"name": "app"}\n' + GOOD,
        '{"messages": null}',
        json.dumps({"mesages": [reply("Done.")]}),
        json.dumps([{"role": "bot", "content": "Hi"}]),
    ],
)
def test_a_damaged_transcript_in_a_folder_is_an_error(damaged):
    save("logs/a.json")
    save("logs/b.json", damaged)
    with pytest.raises(InputError, match=r"b\.json"):
        ids("logs")


def search(q):
    return Step(calls=[ToolCall(name="search", arguments={"q": q}, result="none")])


def rollout(session, events, parent=None):
    header = {"type": "session_meta", "payload": {"id": session, "forked_from_id": parent}}
    return [header, *spell.codex(events)[1:]]


def claude_log(session, events, parent=None):
    lines = spell.claude_code(events)[1:]
    for n, line in enumerate(lines):
        line |= {"sessionId": session, "uuid": f"{session}{n}"}
        line["message"]["id"] += f"_01AbCdEfGhIjKlMnOpQr{parent or session}"
    return lines


@pytest.mark.parametrize("log", [rollout, claude_log])
def test_the_history_that_a_fork_copies_counts_once(log):
    shared = [Prompt("go"), search("a"), Step(text="No luck."), Prompt("again"), search("b")]
    save("logs/1.jsonl", jsonl(*log("parent", [*shared, search("c")])))
    save("logs/2.jsonl", jsonl(*log("fork", [*shared, search("d")], "parent")))
    save("logs/3.jsonl", jsonl(*log("idle fork", shared, "parent")))
    save("logs/4.jsonl", jsonl(*log("unrelated", shared)))
    assert {run.id: essence(run.events) for run in read_runs(["logs"])} == {
        "parent": essence([*shared, search("c")]),
        "fork": essence([Prompt("again"), search("d")]),
        "unrelated": essence(shared),
    }
    fork, parent = read_runs(["logs/2.jsonl", "logs/1.jsonl"])
    assert (len(fork.steps), len(parent.steps)) == (4, 1)
