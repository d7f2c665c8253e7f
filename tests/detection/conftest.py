import pytest

from loopfuse import Config, Detector


@pytest.fixture(scope="session")
def detector():
    return Detector(clock=None)


@pytest.fixture(scope="session")
def strict():
    return Detector(Config.preset("strict"), clock=None)
