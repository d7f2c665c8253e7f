"""The guard on recorded healthy runs. With -s, the tests print what they count."""

from loopfuse import Config, Detector
from loopfuse.packaged import SCENARIOS
from loopfuse.transcripts import Prompt, read_runs


def has_a_blocked_call(detector, run):
    """Ask about each call as the guard does, before its step is reported."""
    session = detector.session()
    try:
        for event in run.events:
            if isinstance(event, Prompt):
                session.hear(event.text, event.time, event.speaker)
            elif any(session.check(call).action == "nudge" for call in event.calls):
                return True
            else:
                session.observe(event)
        return False
    finally:
        session.close()


def blocked(path, *, loop):
    # Watch-only, so that checks go on after a stop.
    detector = Detector(Config(watch_only=True), clock=None)
    runs = [run for run in read_runs([path]) if run.label and run.label.loop == loop]
    found = [run.id for run in runs if has_a_blocked_call(detector, run)]
    print(f"{path.name}: blocked in {len(found)} of {len(runs)} runs: {found}")
    return len(found) / len(runs)


def test_blocks_in_loops_and_in_no_healthy_scenario():
    assert blocked(SCENARIOS, loop=False) == 0
    assert blocked(SCENARIOS, loop=True) > 0


def test_blocks_in_at_most_one_healthy_run_in_a_hundred(shared):
    assert blocked(shared / "corpus" / "runs.jsonl.gz", loop=False) <= 0.01
