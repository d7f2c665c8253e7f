import pytest

from loopfuse import Config, Detector


@pytest.fixture
def make_detector():
    """Detectors without the embedding model: exact repeats are all that most tests here need."""

    def make(*, store=None, clock=None, **settings):
        return Detector(Config(semantic=False, **settings), store=store, clock=clock)

    return make


@pytest.fixture
def detector(make_detector):
    return make_detector()


@pytest.fixture
def session(detector):
    return detector.session("run-1")
