"""The way of a step stays short enough to read."""

import sys
from pathlib import Path

import loopfuse
from loopfuse.packaged import SCENARIOS
from loopfuse.transcripts import Prompt, read_runs

PACKAGE = Path(loopfuse.__file__).parent


def test_observe_is_at_most_13_calls_deep():
    stack, deepest = [], []

    def follow(frame, event, _):
        if frame.f_code.co_filename.startswith(str(PACKAGE)):
            if event == "call":
                stack.append(frame.f_code.co_qualname)
                deepest[:] = max(deepest, stack, key=len)
            elif event == "return":
                stack.pop()

    detector = loopfuse.Detector(clock=None)
    for run in read_runs([SCENARIOS]):
        session = detector.session()
        for event in run.events:
            if isinstance(event, Prompt):
                session.hear(event.text, event.time)
                continue
            sys.setprofile(follow)
            try:
                session.observe(event)
            finally:
                sys.setprofile(None)
    assert 5 < len(deepest) <= 13, deepest


def test_there_are_at_most_11_top_level_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 11
