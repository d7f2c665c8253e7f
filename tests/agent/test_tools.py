import asyncio
import sqlite3
import threading
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from benchmarks.chat_server import Say
from loopfuse import ConfigError
from loopfuse.agent import Agent


class Guest(BaseModel):
    name: str
    age: int


def book(
    day: date,
    /,
    guests: "list[Guest]",
    schema: Literal["inside", "outside"] = "inside",
    nights: Annotated[int, Field(gt=0, description="How long.")] = 1,
) -> dict:
    """Book a table."""
    return {"weekday": day.strftime("%a"), "first": guests[0], "at": schema, "nights": nights}


@pytest.fixture
def call(scripted):
    """What the model gets back for one call."""

    def make(tool, arguments, name=None, **options):
        script = [Say(calls=[(name or tool.__name__, arguments)]), "Fine."]
        agent, server = scripted(script, [tool], **options)
        assert agent.run("Go.").status == "done"
        return server.requests[1]["messages"][-1]["content"]

    return make


def test_schemas_come_from_type_hints(scripted):
    agent, server = scripted(["Hi."], [book])
    agent.run("Hi.")
    function = server.requests[0]["tools"][0]["function"]
    properties = function["parameters"]["properties"]
    assert (function["name"], function["description"]) == ("book", "Book a table.")
    assert function["parameters"]["required"] == ["day", "guests"]
    assert properties["schema"]["enum"] == ["inside", "outside"]
    assert properties["nights"]["description"] == "How long."


def test_arguments_arrive_typed_and_results_leave_as_json(call):
    got = call(book, {"day": "2027-01-01", "guests": [{"name": "민수", "age": "30"}]})
    assert got == '{"weekday":"Fri","first":{"name":"민수","age":30},"at":"inside","nights":1}'


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"day": "soon", "guests": []}, "day: Input should be a valid date"),
        ({"day": "2027-01-01"}, "guests: Field required"),
        ({"day": "2027-01-01", "guests": [], "pets": 1}, "pets: Extra inputs"),
        ({"day": "2027-01-01", "guests": []}, "IndexError: list index out of range"),
        ('{"day": "2027-', "no JSON object"),
        ("[1]", "no JSON object"),
    ],
)
def test_faults_go_back_to_the_model(call, arguments, said):
    assert said in call(book, arguments)


def test_an_unknown_tool_gets_the_list_of_tools(call):
    assert "There are: book" in call(book, {}, name="reserve")


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, "null"), ("", ""), ("a\ud800", "a?"), (iter([1, 2]), "[1,2]"), (b"\xff", "bytes")],
    ids=["none", "empty", "surrogate", "iterator", "bytes"],
)
def test_any_result_can_be_sent(call, value, text):
    def odd():
        return value

    assert text in call(odd, "")


def test_async_tools_and_timeouts(call):
    async def nap(forever: bool) -> str:
        await (asyncio.Event().wait() if forever else asyncio.sleep(0))
        return "awake"

    assert call(nap, {"forever": False}) == "awake"
    assert "no result within 0.01 seconds" in call(nap, {"forever": True}, tool_timeout=0.01)


def test_sync_tools_run_on_the_callers_thread(call):
    database = sqlite3.connect(":memory:")

    def query(sql: str) -> list:
        return database.execute(sql).fetchall()

    assert call(query, {"sql": "select 6 * 7"}) == "[[42]]"


def test_a_tool_may_run_another_agent(call, scripted):
    inner, _ = scripted(["From inside."])

    def delegate(task: str) -> str:
        return inner.run(task).answer

    assert call(delegate, {"task": "Help."}) == "From inside."


def test_what_cannot_be_a_tool_is_refused(detector):
    def locked(lock: threading.Thread) -> None: ...

    for tools, said in ([lambda: 1], "ASCII"), ([locked], "JSON schema"), ([book, book], "two"):
        with pytest.raises(ConfigError, match=said):
            Agent("small", tools, detector=detector)
