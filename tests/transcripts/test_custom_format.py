import json
import sys

import pytest
from typer.testing import CliRunner

from loopfuse import Config, Step, ToolCall
from loopfuse.cli import app
from loopfuse.errors import InputError
from loopfuse.scan import scan
from loopfuse.transcripts import Format, Label, Prompt, Run, read_messages, read_runs
from loopfuse.tuning import evaluate
from tests.transcripts.spell import essence, jsonl, reply, user


def read_tickets(ticket):
    steps = [
        Step(calls=[ToolCall(name="search", arguments={"q": query}, result=result)])
        for query, result in ticket["searches"]
    ]
    label = Label(True, spans=(tuple(ticket["stuck"]),)) if "stuck" in ticket else None
    yield Run(ticket.get("number", ""), [Prompt(ticket["ask"]), *steps], label)


def read_chat(lines):
    messages = [{"role": line["role"], "content": line["said"]} for line in lines]
    yield Run("", read_messages(messages, strict=True))


TICKETS = Format("tickets", read_tickets)
CHAT = Format("chat", read_chat, whole_file=True)
STUCK = {"number": "7", "ask": "Price?", "searches": [["watch", "none"]] * 12, "stuck": [2, 12]}


@pytest.fixture
def tickets(tmp_path):
    path = tmp_path / "tickets.jsonl"
    path.write_text(jsonl(STUCK))
    return path


def test_each_object_is_a_run_and_its_other_keys_mean_nothing(read):
    nameless = {"ask": "Hi", "searches": [["a", "b"]], "id": "row-2", "label": "urgent"}
    stuck, other = read(jsonl(STUCK, nameless), format=TICKETS)
    assert (stuck.id, stuck.label) == ("7", Label(True, spans=((2, 12),)))
    assert (other.id.endswith("runs.jsonl:2"), other.label) == (True, None)
    assert essence(other.events) == ["Hi", ("", [("search", {"q": "a"}, "b")])]
    assert read(jsonl(STUCK), format=TICKETS, labels=False)[0].label is None


@pytest.mark.parametrize("write", [lambda lines: jsonl(*lines), json.dumps])
def test_a_whole_file_becomes_provider_messages(read, write):
    lines = [{"role": "user", "said": "Hi"}, {"role": "assistant", "said": "Hello"}]
    [run] = read(write(lines), format=CHAT)
    assert run.events == read_messages([user("Hi"), reply("Hello")])
    [error] = read(write([*lines, {"role": "bot", "said": "?"}]), format=CHAT)
    assert "runs.jsonl:1: message 3 has the unknown role 'bot'" in str(error)


@pytest.mark.parametrize(
    ("ticket", "cause"),
    [
        ({"ask": "Hi"}, "the format tickets raised KeyError('searches')"),
        ({"ask": "Hi", "searches": []}, "read as tickets, it has no steps"),
        (STUCK | {"stuck": [2, 13]}, "the label's span 2-13 is not within steps 1-12"),
    ],
)
def test_a_bad_object_is_named_and_the_others_are_read(read, ticket, cause):
    error, *_, last = read(jsonl(ticket, STUCK), format=TICKETS)
    assert f"runs.jsonl:1: {cause}" in str(error)
    assert last.label


def test_scan_and_evaluate_take_a_format(tickets):
    config = Config(semantic=False)
    [scanned] = scan([tickets], config, format=TICKETS)
    assert scanned.kind == "repeat"
    assert evaluate([tickets], config, format=TICKETS) == evaluate(
        read_runs([tickets], format=TICKETS), config
    )


def test_an_installed_format_has_a_name_on_the_command_line(tickets, tmp_path, monkeypatch):
    package = tmp_path / "helpdesk-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: helpdesk\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text(
        f"[loopfuse.formats]\ntickets = {__name__}:TICKETS\nwrong = {__name__}:STUCK\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    done = CliRunner().invoke(app, ["scan", str(tickets), "--format", "tickets", "--json"])
    assert '"repeat"' in done.stdout
    with pytest.raises(InputError, match="STUCK is not a Format"):
        read_runs([], format="wrong")
    with pytest.raises(InputError, match=r"choose from .* tickets"):
        read_runs([], format="xml")
