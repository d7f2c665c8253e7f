import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from loopfuse._session.prices import cost_of
from loopfuse._session.spending import priced
from loopfuse.config import Price
from loopfuse.step import Spending, Usage

WHEN = datetime(2026, 6, 1, 17, 5, tzinfo=UTC)


@pytest.mark.parametrize("size", [3000, 300_000])
def test_the_quick_sum_agrees_with_genai_prices_on_every_model(size):
    usage = genai_prices.Usage(
        input_tokens=size, output_tokens=200, cache_read_tokens=1000, cache_write_tokens=500
    )
    compared = 0
    for provider in providers:
        for model in provider.models:
            try:
                listed = genai_prices.calc_price(
                    usage, model.id, provider_id=provider.id, genai_request_timestamp=WHEN
                )
            except LookupError:
                continue
            name = f"{provider.id}/{model.id}"
            ours = cost_of(Spending(size, 200, 1000, 500), name, {}, WHEN.timestamp())
            assert ours == pytest.approx(float(listed.total_price)), name
            compared += 1
    assert compared > 500


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ("openai/gpt-4o", "gpt-4o"),
        ("anthropic:claude-sonnet-4-5", "claude-sonnet-4-5"),
        ("models/gemini-2.5-pro", "gemini-2.5-pro"),
    ],
)
def test_a_prefix_does_not_hide_the_model(given, plain):
    costs = {cost_of(Spending(1000, 100), name, {}, WHEN.timestamp()) for name in (given, plain)}
    assert len(costs) == 1
    assert costs.pop() > 0


def test_own_prices_come_first():
    prices = {"gpt-4o": Price(input=1, output=2, cache_read=0.5)}
    assert cost_of(Spending(1000, 100, 400, 100), "gpt-4o", prices, 0) == pytest.approx(0.001)


def test_cached_tokens_given_beside_the_input_are_added_to_it():
    assert priced(Usage(input_tokens=10, cache_read_tokens=900), "", {}, 0).input_tokens == 910


def test_the_price_list_is_not_loaded_until_a_model_is_named():
    code = """
import sys
from loopfuse.config import Config
from loopfuse.detector import Detector
from loopfuse.step import Step
session = Detector(Config(semantic=False)).session()
session.observe(Step(text="Hello"))
print(session.usage.estimated, {"genai_prices", "redis"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True set()\n"
