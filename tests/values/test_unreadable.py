import io
import sqlite3
import threading
from collections import deque, namedtuple
from datetime import date
from decimal import Decimal
from itertools import count

import httpx2
import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image

from loopfuse import Step, ToolCall
from loopfuse._values.placeholders import is_unknown
from loopfuse._values.reader import STEP_CHARS, STEP_VALUES, Reader
from loopfuse.guards import Alerts, Recorder, guard


def row(n):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    found = database.execute("select ? as id, 0 as id", [n]).fetchall()
    database.close()
    return found


def response(n, *, read=True):
    made = requests.Response()
    made.status_code, made.raw = 200, io.BytesIO(b"page %d" % n)
    assert not read or made.content
    return made


def image_file(n):
    file = io.BytesIO()
    Image.new("L", (8, 8), n).save(file, "PNG")
    return Image.open(file)


class OnlyHidden:
    def __init__(self, n):
        self._rows = [n]


class Page:
    def __init__(self, rows):
        self.rows = rows

    def __repr__(self):
        return "<Page>"


READABLE = {
    "row": row,
    "bytes": lambda n: io.BytesIO(b"page %d" % n),
    "text": lambda n: io.StringIO(f"page {n}"),
    "image": lambda n: Image.new("L", (64, 64), n),
    "requests": response,
    "httpx": lambda n: httpx2.Response(200, text=f"page {n}"),
    "frame": lambda n: pd.DataFrame({"a": [0] * 200 + [n] + [0] * 200, "b": pd.NA}),
    "series": lambda n: pd.Series([0] * 200 + [n] + [0] * 200),
    "objects": lambda n: np.array([f"page {n}", None]),
    "own text": lambda n: Page([n]),
    "values": lambda n: deque([namedtuple("Sale", "on sum")(date(2020, 1, 1), Decimal(n))]),
}
UNREADABLE = {
    "generator": lambda n: (each for each in [n]),
    "lazy image": image_file,
    "streamed": lambda n: response(n, read=False),
    "streamed httpx": lambda n: httpx2.Response(200, content=iter([b"page"])),
    "only hidden": OnlyHidden,
    "native": lambda n: threading.Lock(),
    "bare": lambda n: object(),
    "function": lambda n: lambda: n,
    "own text": lambda n: Page(iter([n])),
}
nested = pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"status": "ok", "data": [x]}])


@nested
@pytest.mark.parametrize("make", READABLE.values(), ids=READABLE)
def test_what_can_be_read_is_compared_by_content(detector, play, make, wrap):
    session = detector.session()
    calls = [ToolCall(name="next_page", result=wrap(make(n))) for n in range(12)]
    assert {session.record(call).signals["same_result"] for call in calls} == {0}
    assert "stop" not in play(calls)
    assert play(ToolCall(name="next_page", result=wrap(make(1))) for _ in range(8))[-1] == "stop"


@nested
@pytest.mark.parametrize("make", UNREADABLE.values(), ids=UNREADABLE)
def test_what_cannot_be_read_is_never_evidence(play, make, wrap):
    results = [ToolCall(name="next_page", result=wrap(make(1))) for _ in range(30)]
    arguments = [ToolCall(name="look", arguments=wrap(make(1)), result="ok") for _ in range(30)]
    assert {*play(results), *play(arguments)} == {"continue"}


def test_nor_are_the_steps_around_it(play):
    turn = ToolCall(name="turn_page", result="ok")
    sleep = ToolCall(name="sleep", arguments={"seconds": 5}, result="ok")
    look = ToolCall(name="look", result=object())
    for steps in ([turn, look], [sleep, look], [Step(calls=[turn, look])]):
        assert set(play(steps * 35)) == {"continue"}


def test_a_loop_after_it_is_still_stopped(play):
    steps = [ToolCall(name="look", result=object()), *[ToolCall(name="find", result="none")] * 8]
    assert play(steps)[-1] == "stop"


def test_a_guarded_tool_is_run_until_its_budget_ends_and_its_result_is_untouched(detector):
    session = detector.session()
    tool = guard(lambda: iter("ab"), session=session, name="rows")
    assert ["".join(tool()) for _ in range(30)] == ["ab"] * 30
    assert (session.steps, session.verdict.action) == (30, "continue")


def test_nothing_is_consumed_or_loaded():
    file, streamed, lazy, numbers = (
        io.BytesIO(b"ab"),
        response(1, read=False),
        image_file(1),
        count(),
    )
    file.read(1)
    Reader().text([file, streamed, lazy, numbers])
    assert (file.read(), streamed.raw.tell(), bool(lazy.tile), next(numbers)) == (b"b", 0, True, 0)


class Counted:
    reads = 0

    def __getattribute__(self, name):
        Counted.reads += name == "__dict__"
        return {"n": 1} if name == "__dict__" else super().__getattribute__(name)


def doubled(times):
    value = [Counted()]
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    "value", [Page([Counted()] * 500_000), [[Counted()] * 1000] * 1000, doubled(60)]
)
@pytest.mark.parametrize("calls", [1, 8])
def test_the_work_of_a_step_is_bounded(detector, tmp_path, value, calls):
    Recorder(detector, tmp_path)
    Alerts(detector, id, include_text=True)
    Counted.reads = 0
    call = ToolCall(name="load", arguments={"rows": value}, result=value)
    assert detector.session().observe(Step(id="a", calls=[call] * calls)).action == "continue"
    assert Counted.reads < STEP_VALUES
    assert next(tmp_path.iterdir()).stat().st_size < 3_000_000


@pytest.mark.parametrize(
    "make",
    [
        lambda: [0] * (STEP_VALUES + 1),
        lambda: "a" * (STEP_CHARS + 1),
        lambda: ["a" * 100_000] * 50_000,
        lambda: np.broadcast_to(0.0, (10**6, 10**6)),
        lambda: pd.DataFrame({"a": range(STEP_VALUES)}),
    ],
)
def test_a_value_past_the_limits_is_unknown(play, make):
    value = make()
    text = Reader().text(value)
    assert is_unknown(text)
    assert len(text) < 1.1 * STEP_CHARS
    if len(text) < 10_000:
        assert set(play([ToolCall(name="load", result=value)] * 12)) == {"continue"}


@pytest.mark.parametrize("at", [0, 2500, 4999])
@pytest.mark.parametrize("wrap", [list, Page])
def test_a_change_anywhere_in_a_large_value_shows(at, wrap):
    rows = [{"id": n, "name": "watch", "price": 1.5} for n in range(5000)]
    before = Reader().text(wrap(rows))
    rows[at]["price"] = 2.5
    assert not is_unknown(before)
    assert Reader().text(wrap(rows)) != before
