import gzip
import io
import json
import pickle
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopfuse.errors import InputError
from loopfuse.step import Step, ToolCall
from loopfuse.transcripts import Cursor, Label, Prompt, Run, limits, read_new, read_runs
from loopfuse.transcripts.files import zstd
from tests.transcripts.spell import LISTS, LOGS, essence, exchange, jsonl, reply, user

MESSAGES = [user("가격"), *exchange("a", call_id="1"), reply("없음")]
EVENTS = ["가격", ("", [("search", {"q": "a"}, "none")]), ("없음", [])]
RUN = {"id": "r", "messages": MESSAGES}
GOOD = jsonl(RUN).encode()
SAVED = [GOOD, gzip.compress(GOOD, mtime=0), zstd.compress(GOOD)]


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data,
        gzip.compress,
        zstd.compress,
        lambda data: zstd.compress(data[:20]) + zstd.compress(data[20:]),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\xef\xbb\xbf\r\n \r\n" + data.replace(b"\n", b"\r\n\r\n"),
    ],
)
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(MESSAGES),
        json.dumps({"model": "m", "messages": MESSAGES}, indent=2, ensure_ascii=False),
        json.dumps([RUN], indent=0),
        "[\n" + ",\n".join(map(json.dumps, MESSAGES)) + "\n]",
        jsonl(RUN),
        jsonl(*MESSAGES),
    ],
    ids=["list", "request", "runs", "a message a row", "a run a line", "a message a line"],
)
def test_every_layout_reads_the_same_however_it_is_saved(read, content, save):
    [run] = read(save(content.encode()))
    assert essence(run.events) == EVENTS


def test_a_labelled_run_keeps_its_fields_and_pickles(read):
    label = {"loop": "TRUE", "kind": "Repeat", "spans": [["1", 2.0]]}
    [run] = read(
        jsonl(RUN | {"id": 0, "task_id": 7, "outcome": "Success", "source": "s", "label": label})
    )
    assert run == Run("0", run.events, Label(True, "repeat", ((1, 2),)), "success", "s", "7")
    assert pickle.loads(pickle.dumps(run)) == run


@pytest.mark.parametrize(
    "label",
    ["maybe", {"spans": []}, {"loop": True, "spans": [1, 2]}, {"loop": True, "spans": [[2, 3]]}],
)
def test_a_malformed_label_is_reported_and_the_run_still_read(read, label):
    error, run = read(jsonl(RUN | {"label": label}))
    assert "runs.jsonl:1: the label" in str(error)
    assert read(jsonl(RUN | {"label": label}), labels=False) == [run]


def test_folders_are_read_in_order_with_ids_from_file_and_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("logs/b.JSONL", "logs/a/x.json", "logs/.git/x.json", "logs/notes.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("\n" + json.dumps(MESSAGES))
    for folder in ("./logs", tmp_path / "logs"):
        assert [run.id for run in read_runs([folder])] == ["logs/a/x.json:2", "logs/b.JSONL:2"]


def test_standard_input_streams(monkeypatch):
    data = io.BytesIO(GOOD * 10_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(data))
    assert next(read_runs(["-"])).id == "r"
    assert data.tell() < len(GOOD) * 1000


def test_missing_files_and_empty_folders_are_errors(tmp_path):
    missing, empty = read_runs([tmp_path / "no.json", tmp_path])
    assert "no.json: cannot be read: No such file" in str(missing)
    assert "holds no .json" in str(empty)
    with pytest.raises(InputError, match="choose from openai"):
        read_runs([], format="xml")


BAD_LINES = {
    "cut off": GOOD[:-3] + b"\n",
    "not valid JSON": b"Exported today\n",
    "not UTF-8": b'{"id": "\xb0\xa1"}\n',
    "not a transcript": b'{"name": "package"}\n',
    '"messages" is not a list': b'{"messages": "hi"}\n',
    "no steps": jsonl([user("hi")]).encode(),
    "message 2 has the unknown role 'bot'": jsonl([user("hi"), {"role": "bot"}]).encode(),
    "neither text nor blocks": jsonl([reply([{"invoke": {}}])]).encode(),
    "not a list of objects": jsonl([reply("", tool_calls="x")]).encode(),
    "'01/02/2026 10:00' is unreadable or ambiguous": jsonl(
        [reply("", timestamp="01/02/2026 10:00")]
    ).encode(),
    "nested over 200": b"[" * 100_000 + b"\n",
    "over 200 deep": b"[" * 201 + b"]" * 201 + b"\n",
    "over 1,000 tool calls": jsonl([reply("", tool_calls=[{"name": "x"}] * 1001)]).encode(),
    "too many digits": b"[" + b"1" * 5000 + b"]\n",
}


@pytest.mark.parametrize("cause", BAD_LINES)
@pytest.mark.parametrize("line", [1, 2, 3])
def test_a_bad_line_is_named_and_the_others_are_read(read, cause, line):
    found = read(GOOD * (line - 1) + BAD_LINES[cause] + GOOD * (3 - line))
    error = found.pop(line - 1)
    assert f"runs.jsonl:{line}: " in str(error)
    assert cause in str(error)
    assert [run.id for run in found] == ["r", "r"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "is empty"),
        (b"\xef\xbb\xbf", "is empty"),
        (b"[]", "no steps"),
        (b"[1, 2]", "not a transcript"),
        (b'{"type": "module"}', "not a transcript"),
        (b'{\n\n"messages": [,]\n}', ":3: not valid JSON"),
        (GOOD.decode().encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(GOOD, mtime=0)[:-30], "compressed data is cut off"),
        (zstd.compress(GOOD)[:-30], "compressed data is cut off"),
    ],
)
def test_a_file_that_is_no_transcript_says_so(read, content, cause):
    [error] = read(content)
    assert cause in str(error)


def test_a_file_of_something_else_is_given_up(read):
    assert len(read("a,b\n" * 10_000)) == 1
    assert len(read("{}\n" * 10_000)) == limits.MAX_ERRORS + 1


@pytest.mark.parametrize(
    "time",
    [
        "2026-01-31T09:30:00Z",
        "2026-01-31 18:30:00+09:00",
        "2026-01-31t09:30:00z",
        "2026/01/31 09:30",
        "31.01.2026 09:30:00",
        "1/31/2026 9:30 AM",
        "Sat, 31 Jan 2026 09:30:00 GMT",
        "20260131093000",
        "2026年1月31日 09:30",
        "2026. 1. 31. 09:30",
        "2026년 1월 31일 09:30",
        1769851800,
        1769851800000,
        "1769851800.0",
        1769851800 * 10**9,
    ],
)
def test_timestamps_in_other_spellings(read, time):
    assert read(jsonl([reply("", timestamp=time)]))[0].steps[0].time == 1769851800


@pytest.mark.parametrize("time", ["09:30", "2026-01-31 09:30 XYZ", float("nan"), 10**400, True])
def test_timestamps_are_not_guessed(read, time):
    assert "timestamp" in str(read(jsonl([reply("", timestamp=time)]))[0])


@pytest.mark.parametrize(
    ("limit", "line", "cause"),
    [
        ("MAX_BYTES", b'["' + b"x" * 3 * limits.MIB + b'"]\n', "MiB"),
        ("MAX_VALUES", b"[" + b"[]," * 999 + b"1]\n", "values"),
    ],
    ids=["bytes", "values"],
)
def test_a_line_past_a_limit_is_refused_by_itself(read, monkeypatch, limit, line, cause):
    monkeypatch.setattr(limits, limit, 1000)
    error, run, late = read(line + GOOD + b"?")
    assert (cause in str(error), run.id, ":3:" in str(late)) == (True, "r", True)


def test_a_log_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    [error] = read(jsonl(*MESSAGES * 20))
    assert "the limit for a log" in str(error)


@pytest.mark.parametrize("content", [jsonl(*MESSAGES), jsonl(RUN)], ids=["log", "run"])
def test_too_many_messages_are_refused(read, monkeypatch, content):
    monkeypatch.setattr(limits, "MAX_MESSAGES", 3)
    [error] = read(content)
    assert "over 3 messages" in str(error)


@pytest.mark.parametrize("filler", [b"\n", b"x"])
@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_compression_bomb_is_refused(read, monkeypatch, filler, compress):
    monkeypatch.setattr(limits, "FREE_EXPANSION", limits.MIB)
    run, error = read(compress(GOOD + filler * 4 * limits.MIB))
    assert (run.id, "expands over" in str(error)) == ("r", True)


def test_arguments_that_nest_too_deep_stay_text(read):
    deep = "[" * 500 + "]" * 500
    [run] = read(jsonl([reply("", tool_calls=[{"name": "x", "arguments": deep}])]))
    assert run.steps[0].calls[0].arguments == deep


_RUN = [
    Prompt("go"),
    Step(text="a", calls=[ToolCall(name="x", arguments={}, result="r")]),
    Step(text="b"),
]
SEEDS = [spell(_RUN) for spell in (LISTS | LOGS).values()] + [
    [RUN | {"label": {"loop": True, "spans": [[1, 2]]}}],
    [{"trajectory": [{"action": "ls", "observation": "a"}], "history": [user("go")]}],
    [
        {
            "trajectory_format": "mini-swe-agent-1",
            "messages": [reply("```\nls\n```", extra={}), user("a")],
        }
    ],
]
KEYS = "role type content parts id name usage timestamp tool_calls choices output payload spans"
odd = st.recursive(
    st.sampled_from(
        [
            None,
            True,
            -1,
            10**30,
            float("inf"),
            "",
            "\ud800",
            "user",
            "assistant",
            "text",
            "tool_use",
            "{",
        ]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=4,
)


@st.composite
def damaged(draw):
    """A transcript with a few of its values replaced, or new keys added."""
    records = json.loads(json.dumps(draw(st.sampled_from(SEEDS))))
    for _ in range(draw(st.integers(1, 3))):
        nodes = [records]
        for node in nodes:
            nodes += [
                v
                for v in (node.values() if isinstance(node, dict) else node)
                if v and isinstance(v, dict | list)
            ]
        node = draw(st.sampled_from(nodes))
        keys = (
            [*node, draw(st.sampled_from(KEYS.split()))]
            if isinstance(node, dict)
            else range(len(node))
        )
        node[draw(st.sampled_from(keys))] = draw(odd)
    return records


@settings(max_examples=500)
@given(damaged())
def test_a_damaged_transcript_gives_runs_or_errors(read, records):
    found = read("\n".join(map(json.dumps, records)))
    assert found
    assert all(isinstance(item, InputError) or item.steps for item in found)
    assert not any(" raised " in str(item) for item in found)  # That would be a reader's bug.
    cursor = Cursor()
    with suppress(InputError):
        for end in range(len(records) + 1):
            cursor = read_new([user("go"), *records[:end]], cursor).cursor
        assert read_new([user("go"), *records], cursor).events == []


@given(st.binary(max_size=20), st.integers(0, len(GOOD)), st.sampled_from(SAVED))
def test_damaged_bytes_give_runs_or_errors(read, noise, position, data):
    assert {type(item) for item in read(data[:position] + noise + data[position:])} in (
        {Run},
        {InputError},
        {Run, InputError},
    )
