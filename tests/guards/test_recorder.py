import json
import multiprocessing
import os
import re
import resource
import signal
from contextlib import suppress
from dataclasses import dataclass

import pytest

from loopfuse import ConfigError, Detector, LoopDetected, Step, ToolCall, Usage
from loopfuse.guards import Recorder, guard, recorder
from loopfuse.packaged import SCENARIOS
from loopfuse.scan import replay, scan
from loopfuse.transcripts import read_runs, to_messages
from tests.guards.runs import PRICES, loop


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runs"


def said(verdicts):
    return [(verdict.action, verdict.kind) for verdict in verdicts]


def record(detector, folder):
    """Gives a list that fills with the live verdicts."""
    live = []
    Recorder(detector, folder)
    detector.subscribe(lambda event: event.step and live.append(event.verdict))
    return live


def scanned(folder, config):
    """The verdicts of all runs, in the order of their first steps."""
    runs = sorted(scan([folder], config), key=lambda each: each.run.steps[0].time)
    return [verdict for each in runs for verdict in each.verdicts]


@pytest.fixture
def clock():
    ticks = iter(range(1_800_000_000, 1_900_000_000))
    return lambda: next(ticks)


def test_a_scan_gives_the_verdicts_that_were_given_live(tmp_path):
    detector = Detector(clock=None)
    for number, run in enumerate(read_runs([SCENARIOS])):
        taking = Recorder(detector, tmp_path / str(number))
        live = replay(detector, run).verdicts
        taking.close()
        again = [
            v
            for each in read_runs([tmp_path / str(number)])
            for v in replay(detector, each).verdicts
        ]
        assert said(again) == said(live), run.id


@dataclass
class Hit:
    title: str
    raw: bytes


@pytest.mark.parametrize("infer_turns", [True, False])
def test_so_it_does_for_guarded_tools_turns_and_resumes(make_detector, folder, clock, infer_turns):
    detector = make_detector(clock=clock, infer_turns=infer_turns, budget={"tokens": 40})
    live = record(detector, folder)
    session = detector.session("run-1", "Find the watch")
    tool = guard(lambda q: [Hit("시계", b"\xff")], session=session, name="search")
    turns = ["Find a ring", None, "Find a ring"]
    for go_on in [session.resume, *(lambda goal=g: session.new_turn(goal) for g in turns)]:
        with suppress(LoopDetected):
            while True:
                tool("watch")
        go_on()
    assert said(live).count(("stop", "repeat")) == 4
    assert said(scanned(folder, detector.config)) == said(live)


def test_so_it_does_for_a_fed_list_and_its_usage(make_detector, folder, clock):
    detector = make_detector(clock=clock, prices=PRICES, budget={"cost": 1})
    live, session = record(detector, folder), detector.session()
    messages = [{"role": "user", "content": "Read the pages"}]
    for page in ["one", "two", "three", "four"]:
        call = ToolCall(name="read", arguments={"page": page}, result=f"Page {page}", id=page)
        for message in to_messages([Step(calls=[call])]):
            messages.append(message)
            session.feed(messages, usage=Usage(input_tokens=30), model="pricey")
    assert said(live)[-1] == ("stop", "budget")
    assert said(scanned(folder, detector.config)) == said(live)


def test_the_labelled_format_for_the_owner_only(detector, folder):
    Recorder(detector, folder)
    for _ in range(2):
        session = detector.session("../run/1", "Find the watch")
        loop(session, 2)
        session.close()
    detector.session("no steps", "Hello").close()
    files = list(folder.iterdir())
    assert [path.stat().st_mode & 0o777 for path in (folder, *files)] == [0o700, 0o600, 0o600]
    first, second = (json.loads(path.read_text()) for path in files)
    assert first["id"] != second["id"]
    assert (first["task_id"], first["label"]) == ("../run/1", None)
    roles = [message["role"] for message in first["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant", "tool"]


def test_the_hook_sees_all_text_as_it_was_written(detector, folder):
    Recorder(detector, folder, redact=lambda text: re.sub(r'"비밀"|4111\d+', "[gone]", text))
    secret = '"비밀"'
    arguments = {"to": [{secret: secret}], "card": 4111111111111111, "page": 2}
    call = ToolCall(name="send", arguments=arguments, result=Hit(secret, b""), error=secret)
    detector.session(secret, secret).observe(Step(text=secret, calls=[call], speaker=secret))
    (path,) = folder.iterdir()
    assert not re.search("비밀|411111", path.read_text())
    (run,) = read_runs([path])
    expected = {"to": [{"[gone]": "[gone]"}], "card": "[gone]", "page": 2}
    assert run.steps[0].calls[0].arguments == expected


@pytest.mark.parametrize("redact", [lambda text: 1 / 0, lambda text: None])
def test_a_broken_hook_writes_nothing_and_breaks_nothing(detector, session, folder, caplog, redact):
    Recorder(detector, folder, redact=redact)
    assert loop(session)[-1].action == "stop"
    assert list(folder.iterdir()) == []
    assert caplog.text.count("Recorder._on_event raised") == 1


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join()
    return child.exitcode


def test_a_killed_child_loses_nothing_and_leaves_the_parents_file_alone(detector, session, folder):
    Recorder(detector, folder)
    loop(session, 1)
    code = in_child(lambda: (loop(session, 3), os.kill(os.getpid(), signal.SIGKILL)))
    assert code == -signal.SIGKILL
    loop(session, 1)
    assert sorted(len(run.steps) for run in read_runs([folder])) == [2, 3]


def test_a_write_that_does_not_fit_leaves_the_file_whole(detector, session, folder):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        loop(session, 8)
        detector.session().observe(Step(text="word " * 1000))

    Recorder(detector, folder)
    assert in_child(fill) == 0
    (run,) = read_runs([folder])
    assert 1 <= len(run.steps) < 8


def test_long_runs_and_moved_files_go_on_in_a_new_file(detector, session, folder, monkeypatch):
    Recorder(detector, folder)
    session.new_turn("Find the watch")
    loop(session, 1)
    next(folder.iterdir()).unlink()
    monkeypatch.setattr(recorder, "MOST_BYTES", 1000)
    loop(session, 12)
    runs = list(read_runs([folder]))
    assert len(runs) > 1
    assert sum(len(run.steps) for run in runs) == 12
    assert {run.events[0].text for run in runs} == {"Find the watch"}


def test_two_recorders_keep_their_notes_apart(detector, session, tmp_path):
    for name in "ab":
        Recorder(detector, tmp_path / name)
    loop(session, 2)
    assert [len(run.steps) for name in "ab" for run in read_runs([tmp_path / name])] == [2, 2]


def test_a_file_is_no_folder(detector, folder):
    folder.touch()
    with pytest.raises(ConfigError, match="cannot be a folder"):
        Recorder(detector, folder)


@pytest.mark.parametrize("cents", [0, 1])
def test_a_session_that_is_suspended_stays_one_run(detector, folder, cents):
    live, session = record(detector, folder), detector.session("run-1", "Find the watch")
    for _ in range(6):
        loop(session, 1, cents=cents)
        session.suspend()
    (again,) = scan([folder], detector.config)
    assert said(again.verdicts) == said(live)
    assert live[-1].action == "stop"
