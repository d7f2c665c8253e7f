import gc
import sqlite3
import threading
import weakref
from contextlib import closing, suppress
from dataclasses import dataclass, field

import httpx
import pytest

from loopfuse import LoopDetected
from loopfuse._values.placeholders import is_unknown
from loopfuse._values.reader import Reader
from loopfuse.guards import guard, opaque


class Client:
    def __init__(self):
        self.lock, self.token = threading.Lock(), "swordfish"


@dataclass
class Job:
    client: object
    page: object = 0


@dataclass
class Private:
    lock: object = field(default_factory=threading.Lock, repr=False)


def connect():
    with closing(sqlite3.connect(":memory:")) as connection:
        return connection


MAKERS = [connect, object, Client, Private, httpx.Client, threading.Lock]


def actions(detector, argument, result=lambda: "1 row: total=1"):
    session, seen = detector.session(), []
    query = guard(lambda conn, sql: result(), session=session, name="query")
    with suppress(LoopDetected):
        for _ in range(20):
            query(argument(), "select 1")
            seen.append(session.verdict.action)
    return seen


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: {"db": [it]}, Job])
def test_the_same_object_is_the_same_argument(detector, make, wrap):
    same = make()
    seen = actions(detector, lambda: wrap(same))
    assert len(seen) < 10
    assert seen == actions(detector, lambda: "main")


@pytest.mark.parametrize("make", [maker for maker in MAKERS if maker is not httpx.Client])
def test_new_objects_are_unknown_even_at_a_reused_address(detector, make):
    assert actions(detector, make) == ["continue"] * 20


def test_an_unreadable_result_is_still_unknown(detector):
    same = connect()
    assert actions(detector, lambda: same, lambda: same) == ["continue"] * 20


def test_the_readable_part_of_a_record_is_still_compared(detector, session):
    job, seen = Job(Client()), []
    detector.subscribe(lambda event: seen.append(Reader().text(event.step.calls[0].arguments)))
    for job.page in (1, 2, 1):
        guard(lambda job: "ok", session=session)(job)
    assert seen[0] == seen[2] != seen[1]
    assert not any(is_unknown(text) or "swordfish" in text for text in seen)


def test_few_objects_are_kept_alive(session):
    tool, client = guard(lambda it: "ok", session=session), Client()
    reference = weakref.ref(client)
    tool(client)
    del client
    gc.collect()
    assert reference() is None
    for _ in range(200):
        tool(object())
    assert len(opaque._HOLDERS) == 64
