import pytest

from loopfuse import Config, Detector, LoopDetected, Step, ToolCall
from loopfuse.guards import Alerts, Recorder, guard
from loopfuse.guards.payloads import PAYLOADS
from loopfuse.scan import scan


@pytest.fixture
def detector():
    return Detector(Config(semantic=False), clock=None)


@pytest.fixture
def play(detector, tmp_path_factory):
    """Observe steps, or calls, and return the actions. Their recording must replay the same way."""

    def play(steps):
        folder = tmp_path_factory.mktemp("runs")
        recorder, session = Recorder(detector, folder), detector.session()
        steps = (Step(calls=[each]) if isinstance(each, ToolCall) else each for each in steps)
        actions = [session.observe(step).action for step in steps]
        recorder.close()
        (again,) = scan([folder], detector.config)
        assert [verdict.action for verdict in again.verdicts] == actions
        return actions

    return play


@pytest.fixture
def output(tmp_path_factory):
    """Loop on a guarded tool until the stop, and return all the text that left the detector."""

    def output(result, goal="Sign in", **arguments):
        folder = tmp_path_factory.mktemp("runs")
        config = Config(
            semantic=False,
            messages=dict.fromkeys(["blocked", "nudge_repeat"], "{tried} gave {got}"),
        )
        detector, alerts, texts = Detector(config), [], []
        detector.subscribe(lambda event: texts.append(event.verdict.model_dump_json()))
        Recorder(detector, folder)
        alerting = Alerts(detector, alerts.append, nudges=True, include_text=True)
        session = detector.session(goal=goal)
        tool = guard(lambda **_: result, session=session, name="look")
        with pytest.raises(LoopDetected):  # noqa: PT012
            for _ in range(12):
                if isinstance(answer := tool(**arguments), str) and answer.startswith("[loopfuse]"):
                    texts.append(answer)
        assert alerting.close()
        texts += [str(build(alert)) for alert in alerts for build in PAYLOADS.values()]
        texts += [repr(alerts), session.snapshot().decode(errors="replace")]
        assert " gave " in "".join(texts)
        return "\n".join(texts + [path.read_text() for path in folder.iterdir()])

    return output
