import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from loopfuse._session.spending import priced
from loopfuse.config import Price
from loopfuse.step import Usage

WHEN = datetime(2026, 6, 1, 17, 5, tzinfo=UTC)


PLAIN = {"input_tokens": 1000, "output_tokens": 100}


def cost(model, prices=(), **usage):
    return priced(Usage(**PLAIN | usage), model, dict(prices), WHEN.timestamp()).cost


@pytest.mark.parametrize(
    ("size", "units"),
    [
        (3000, {"cache_write_1h_tokens": 300, "web_searches": 2, "output_reasoning_tokens": 50}),
        (300_000, {"input_audio_tokens": 100, "cache_audio_read_tokens": 10}),
    ],
)
def test_costs_agree_with_genai_prices_on_every_model(size, units):
    counts = {"input_tokens": size, "output_tokens": 200}
    counts |= {"cache_read_tokens": 1000, "cache_write_tokens": 500}
    usage = genai_prices.Usage(**counts, **units)
    compared = 0
    for provider in providers:
        for model in provider.models:
            try:
                listed = genai_prices.calc_price(
                    usage, model.id, provider_id=provider.id, genai_request_timestamp=WHEN
                )
            except (LookupError, ValueError):
                continue
            ours = cost(model.id, **counts, units=units, provider=provider.id)
            assert ours == pytest.approx(float(listed.total_price)), (provider.id, model.id)
            compared += 1
    assert compared > 2000


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ("openai/gpt-4o", "gpt-4o"),
        ("anthropic:claude-sonnet-4-5", "claude-sonnet-4-5"),
        ("litellm/anthropic/claude-sonnet-4-5", "claude-sonnet-4-5"),
        ("amazon.nova-pro-v1:0", "bedrock/amazon.nova-pro-v1:0"),
        ("models/gemini-2.5-pro", "gemini-2.5-pro"),
    ],
)
def test_a_prefix_does_not_hide_the_model(given, plain):
    costs = {cost(name) for name in (given, plain)}
    assert len(costs) == 1
    assert costs.pop() > 0


def test_own_prices_come_first():
    prices = {"gpt-4o": Price(input=1, output=2, cache_read=0.5)}
    cached = {"cache_read_tokens": 400, "cache_write_tokens": 100}
    for more in ({}, {"cost": 9}, {"provider": "ollama"}, {"provider": "azure"}):
        assert cost("gpt-4o", prices, **cached, **more) == pytest.approx(0.001)


def test_own_prices_cover_long_cache_writes_and_searches():
    prices = {"m": Price(input=0, output=0, cache_write=1, cache_write_1h=2, web_search=0.01)}
    units = {"cache_write_1h_tokens": 300, "web_searches": 2}
    assert cost("m", prices, cache_write_tokens=500, units=units) == pytest.approx(0.0208)


def test_a_breakdown_that_contradicts_the_totals_is_left_out():
    model = "gemini-2.5-flash"
    assert cost(model, units={"input_audio_tokens": 5000}) == pytest.approx(cost(model))


@pytest.mark.parametrize(
    ("model", "provider", "base_url"),
    [
        ("deepseek-r1", "ollama", None),
        ("mistral", "ollama", "http://gpu.example.com/v1"),
        ("ollama_chat/llama3.2", None, None),
        ("litellm/ollama/llama3.2", None, None),
        ("mistral", "openai", "http://localhost:11434/v1"),
        ("qwen3-8b", None, "http://192.168.1.4:1234/v1"),
        ("deepseek-r1:8b", None, "http://127.0.0.1:5001/v1"),
        ("Qwen/Qwen3-8B", "openai", "http://vllm:8000/v1"),
        ("openai/gpt-oss-20b", None, "http://[::1]:8000/v1"),
        ("gemma-3-Q4_K_M.gguf", None, "http://host.docker.internal:8080/v1"),
    ],
)
def test_a_self_hosted_model_costs_nothing(model, provider, base_url):
    prices = {"*": Price(input=5, output=5)}
    assert cost(model, prices, provider=provider, base_url=base_url) == 0


@pytest.mark.parametrize(
    ("model", "provider", "base_url"),
    [
        ("gpt-4o", "openai", "http://localhost:8080/v1"),
        ("anthropic/claude-sonnet-4-5", "openai", "http://localhost:8080/v1"),
        ("groq/llama-3.3-70b-versatile", None, "http://localhost:8080/v1"),
        ("llama-3.3-70b-versatile", None, "http://localhost:8080/v1"),
        ("our-best", None, "http://localhost:8080/v1"),
        ("Qwen/Qwen3-8B", None, "http://localhost:4000"),
        ("Qwen/Qwen3-8B", None, "https://models.example.com/v1"),
        ("gpt-oss:120b-cloud", "ollama", "http://localhost:11434"),
        ("gpt-oss:120b", "ollama", "https://ollama.com/v1"),
        ("gpt-4o", None, "http://[broken"),
    ],
)
def test_a_gateway_or_a_cloud_is_not_free(model, provider, base_url):
    assert cost(model, provider=provider, base_url=base_url) != 0


def test_a_reported_cost_shows_that_a_local_address_is_a_gateway():
    assert cost("qwen/qwen3-8b", base_url="http://localhost:8080", cost=0.25) == 0.25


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
