import pytest

from tests.integrations.bench import Bench


@pytest.fixture
def bench():
    return Bench()
