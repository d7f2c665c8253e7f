"""Providers' usage and media, from the response to the session's totals and a recording."""

import base64
import json
import random

import genai_prices
import pytest
from anthropic.types.beta import BetaUsage
from genai_prices.data import providers
from google.genai import types as gemini
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from openai.types import CompletionUsage
from pydantic_ai import BinaryContent
from pydantic_ai.usage import RequestUsage

from loopfuse import Config, Detector, Step, ToolCall, Usage
from loopfuse._session.spending import priced
from loopfuse.agent.messages import request_tokens
from loopfuse.guards import Recorder
from loopfuse.transcripts import read_messages
from loopfuse.transcripts.usage import estimate_tokens, read_usage, served_by

SONNET = "claude-sonnet-4-5"
ANTHROPIC = {
    "input_tokens": 100,
    "output_tokens": 200,
    "cache_read_input_tokens": 3000,
    "cache_creation_input_tokens": 5000,
    "cache_creation": {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 4000},
    "server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 0},
}
ANTHROPIC_COST = (100 * 3 + 200 * 15 + 3000 * 0.3 + 1000 * 3.75 + 4000 * 6) / 1e6 + 0.03
XAI = {
    "prompt_tokens": 200,
    "completion_tokens": 87,
    "total_tokens": 28_287,
    "completion_tokens_details": {"reasoning_tokens": 28_000},
}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 100}
ADVISED = ANTHROPIC | {
    "iterations": [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3000},
        {"type": "advisor_message", "model": "claude-opus-4-1", "input_tokens": 1000},
        {"type": "message", "input_tokens": 100, "output_tokens": 200},
    ]
}


def new_session(**settings):
    return Detector(Config(semantic=False, **settings)).session()


def spent(usage, model=None):
    session = new_session()
    session.charge(usage, model)
    return session.usage


def response_for(extractor):
    """A response with a count at every path that an extractor reads."""
    block = {}
    for mapping in extractor.mappings:
        *steps, last = [mapping.path] if isinstance(mapping.path, str) else mapping.path
        node = block
        for step, after in zip(steps, [*steps, last][1:], strict=True):
            if isinstance(step, str):
                node = node.setdefault(step, {} if isinstance(after, str) else [])
            else:
                node.append({step.field: step.match.equals})
                node = node[-1]
        is_whole = mapping.dest in ("input_tokens", "output_tokens", "cache_write_tokens")
        node.setdefault(last, 9000 if is_whole and not steps else 7)
    for key in reversed([extractor.root] if isinstance(extractor.root, str) else extractor.root):
        block = {key: block}
    return block


def test_the_counts_of_every_extractor_in_genai_prices_are_read():
    compared = 0
    for provider in providers:
        for extractor in provider.extractors or ():
            if (provider.id, extractor.api_flavor) == ("openrouter", "default"):
                continue  # It joins the shapes of Anthropic and OpenAI, and no response has both.
            response = response_for(extractor)
            _, theirs = extractor.extract(response)
            expected = vars(theirs)
            if (provider.id, extractor.api_flavor) == ("x-ai", "chat"):
                response["usage"]["num_sources_used"] = 0  # Its shape is otherwise OpenAI's.
            ours = read_usage(response)
            counts = {**ours.model_dump(), **(ours.units or {})}
            expected.pop("input_annotated_document_pages", None)  # Only the request tells this.
            assert {k: counts.get(k) for k in expected} == expected, (provider.id, extractor)
            compared += 1
    assert compared > 80


@pytest.mark.parametrize(
    "usage",
    [
        XAI,
        CompletionUsage(**XAI),
        {"usage": XAI | {"total_tokens": None}},
        {"input_tokens": 200, "output_tokens": 87, "total_tokens": 28_287},
    ],
)
def test_reasoning_outside_the_output_is_counted(usage):
    listed = genai_prices.extract_usage(
        {"model": "grok-4", "usage": XAI}, provider_id="x-ai", api_flavor="chat"
    )
    total = spent(usage, "grok-4")
    assert total.tokens == 28_287
    assert total.cost == pytest.approx(float(listed.calc_price().total_price))


@pytest.mark.parametrize(
    "usage",
    [
        ANTHROPIC,
        BetaUsage(**ANTHROPIC),
        AIMessage(
            "",
            usage_metadata={"input_tokens": 8100, "output_tokens": 200, "total_tokens": 8300},
            response_metadata={"usage": ANTHROPIC},
        ),
        RequestUsage.extract(
            {"usage": ANTHROPIC}, provider="anthropic", provider_url="", provider_fallback=""
        ),
    ],
)
def test_long_cache_writes_and_searches_are_priced(usage):
    total = spent(usage, SONNET)
    assert (total.tokens, total.cost) == (8300, pytest.approx(ANTHROPIC_COST))


def test_compaction_and_advisors_are_priced_as_requests_of_their_own():
    total = spent(ADVISED, SONNET)
    assert total.tokens == 8300 + 183_000 + 1000
    assert total.by_model[SONNET].cost == pytest.approx(ANTHROPIC_COST + 0.54 + 0.045)
    assert total.by_model["claude-opus-4-1"].cost == pytest.approx(0.015)


def test_geminis_objects_are_priced_like_its_json():
    block = {"promptTokenCount": 9000, "candidatesTokenCount": 50, "thoughtsTokenCount": 700}
    block["promptTokensDetails"] = [{"modality": "AUDIO", "tokenCount": 8000}]
    response = {"modelVersion": "gemini-2.5-flash", "usageMetadata": block}
    listed = genai_prices.extract_usage(response, provider_id="google").calc_price()
    for form in (response, gemini.GenerateContentResponse.model_validate(response)):
        assert spent(form).cost == pytest.approx(float(listed.total_price))


def test_deepseeks_cache_hits_are_read():
    assert read_usage(CHAT | {"prompt_cache_hit_tokens": 600}).cache_read_tokens == 600


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0, "is_byok": False}, 0),
        ({"cost": {"total_cost": 0.25}}, 0.25),
        ({"cost_in_usd_ticks": 400_000_000}, 0.04),
        ({"cost": 0}, 0.0035),
        ({"cost": float("nan")}, 0.0035),
    ],
)
def test_a_reported_cost_comes_before_the_list(reported, cost):
    assert spent(CHAT | reported, "gpt-4o").cost == pytest.approx(cost)


def test_a_service_tier_has_its_own_price():
    counts = genai_prices.Usage(input_tokens=1000, output_tokens=100)
    listed = genai_prices.calc_price(counts, "gpt-5", price_context={"service_tier": "priority"})
    total = spent({"model": "gpt-5", "service_tier": "priority", "usage": CHAT})
    assert total.cost == pytest.approx(float(listed.total_price))
    assert total.cost > spent(CHAT, "gpt-5").cost


def test_the_provider_stays_with_the_last_model_named():
    session = new_session(budget={"cost": 1})
    session.observe(Step(text="Hello", model="mistral", usage=served_by(None, "ollama")))
    assert session.usage.estimated_tokens > 0
    session.charge(CHAT)
    assert (list(session.usage.by_model), session.usage.cost) == (["mistral"], 0)


def test_an_address_is_kept_without_its_secrets():
    usage = served_by(None, None, "https://me:secret@example.com/v1?key=secret")
    assert usage.base_url == "https://example.com/v1"


KEYS = [*ADVISED, *XAI, "inputTokens", "cacheDetails", "promptTokenCount", "promptTokensDetails"]
KEYS += ["modality", "ttl", "cost", "units", "parts", "usage", "type", "input_token_details"]
KEYS += ["input_tokens_details", "response_metadata", "billed_units", "source", "data", "tokens"]
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(st.sampled_from(KEYS), ANYTHING, max_size=6))
def test_any_value_is_read_and_priced_without_an_error(value):
    assert priced(read_usage(value) or Usage(), SONNET, {}, 1.78e9).cost >= 0
    assert estimate_tokens(value) >= 0


@pytest.mark.parametrize("prices", [{}, {SONNET: {"input": 1, "output": 2, "web_search": 0.5}}])
def test_a_recording_replays_to_the_same_cost(tmp_path, prices):
    detector = Detector(Config(semantic=False, prices=prices))
    Recorder(detector, tmp_path)
    live, replay = detector.session(), new_session(prices=prices)
    live.observe(Step(text="One", usage=read_usage(ADVISED), model=SONNET))
    live.charge(CHAT | {"cost": 0.75}, "some/summariser")
    live.observe(Step(text="Two", usage=read_usage(ANTHROPIC), model=SONNET))
    live.observe(Step(text="Three", usage=served_by(read_usage(CHAT), "ollama"), model="mistral"))
    (path,) = tmp_path.iterdir()
    for step in read_messages(json.loads(path.read_text())["messages"]):
        replay.observe(step)
    assert replay.usage.tokens == live.usage.tokens
    costs = {model: each.cost for model, each in live.usage.by_model.items()}
    assert {m: each.cost for m, each in replay.usage.by_model.items()} == pytest.approx(costs)


PNG = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(300_000)
ENCODED = base64.b64encode(PNG).decode()
URL = f"data:image/png;base64,{ENCODED}"
BLOCKS = [
    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
    {"type": "image_url", "image_url": {"url": URL}},
    {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
    {"type": "input_image", "image_url": URL},
    {"type": "image", "data": ENCODED, "mimeType": "image/png"},
    {"inlineData": {"mimeType": "image/png", "data": ENCODED}},
    {"image": {"format": "png", "source": {"bytes": PNG}}},
    gemini.Part.from_bytes(data=PNG, mime_type="image/png"),
    BinaryContent(PNG, media_type="image/png"),
    URL,
    ENCODED,
    PNG,
]
OTHER_MEDIA = [
    ({"type": "input_audio", "input_audio": {"data": "AAAA" * 9999, "format": "mp3"}}, 2000),
    ({"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}}, 6000),
]


@pytest.mark.parametrize(
    ("block", "tokens"), [(b, 1500) for b in BLOCKS] + OTHER_MEDIA, ids=lambda v: type(v).__name__
)
def test_media_count_the_same_through_observe_and_feed(block, tokens):
    observed, fed = new_session(), new_session()
    observed.observe(Step(calls=[ToolCall(name="look", result=[block] * 5)]))
    observed.observe(Step(text="Done"))
    call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
    fed.feed(
        [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": [block] * 5},
            {"role": "assistant", "content": "Done"},
        ]
    )
    assert [observed.usage.tokens, fed.usage.tokens] == pytest.approx([5 * tokens] * 2, rel=0.05)


def test_a_pillow_image_is_an_image():
    image = pytest.importorskip("PIL.Image").new("RGB", (800, 600))
    assert estimate_tokens(image) == 1500


def test_a_record_that_describes_a_file_is_text():
    assert estimate_tokens({"type": "file", "name": "a.py", "url": "https://example.com"}) < 30


def test_the_agent_sizes_images_in_the_same_way():
    assert request_tokens([{"role": "user", "content": BLOCKS[1:3]}]) == pytest.approx(3000, abs=9)
