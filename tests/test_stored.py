"""What a release has written must open in every later one. Add files here; never rewrite them."""

from pathlib import Path

from loopfuse import Config, Detector
from tests.detection.test_meaning import REWORDED

STORED = Path(__file__).parent / "data" / "stored"


def test_a_session_of_format_1_goes_on_where_it_was():
    session = Detector(clock=None).restore((STORED / "session-1.bin").read_bytes())
    assert (session.id, session.steps) == ("run-1", 4)
    assert session.usage.tokens > 0
    verdict = session.observe(REWORDED[0])
    assert (verdict.step, verdict.signals["same_step"], verdict.degraded) == (5, 1, False)


def test_settings_of_format_1_load():
    config = Config.load(STORED / "settings-1.toml")
    assert (config.language, config.budget.tokens, config.budget.cost) == ("ko", None, 2.0)
    assert (config.loops.drift, config.tools["job"].polling) == ("stop", True)
