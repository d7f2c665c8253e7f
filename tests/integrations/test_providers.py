"""Each adapter, and the bundled agent, tells the session who served a request."""

import agents
import genai_prices
import httpx2
import openai
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from benchmarks.chat_server import ChatServer, Say
from loopfuse import Config, Detector
from loopfuse.agent import Agent
from loopfuse.integrations import langchain, openai_agents
from loopfuse.integrations.pydantic_ai import Loopfuse

COUNTS = {"input_tokens": 3_000_000, "output_tokens": 100}
SERVERS = [
    ("bedrock", "https://bedrock-runtime.us-east-1.amazonaws.com", "us.amazon.nova-pro-v1:0"),
    ("groq", "https://api.groq.com/openai/v1", "llama-3.3-70b-versatile"),
    ("openrouter", "https://openrouter.ai/api/v1", "meta-llama/llama-3.3-70b-instruct"),
    ("ollama", "http://localhost:11434/v1", "deepseek-r1"),
    ("openai", "http://localhost:4000/v1", "gpt-4o-mini"),
]


class ChatModel(GenericFakeChatModel):
    openai_api_base: str | None = None


def with_pydantic_ai(detector, provider, url, model):
    def reply(messages, info):
        parts, usage = [pydantic_ai.TextPart("Done.")], RequestUsage(**COUNTS)
        return pydantic_ai.ModelResponse(
            parts, usage=usage, provider_name=provider, provider_url=url
        )

    scripted = FunctionModel(reply, model_name=model)
    pydantic_ai.Agent(scripted, capabilities=[Loopfuse(detector)]).run_sync("Hello")


def with_langchain(detector, provider, url, model, base_url=None):
    usage = COUNTS | {"total_tokens": sum(COUNTS.values())}
    metadata = {"model_provider": provider, "model_name": model}
    reply = AIMessage("Done.", usage_metadata=usage, response_metadata=metadata)
    scripted = ChatModel(messages=iter([reply]), openai_api_base=base_url)
    create_agent(scripted, middleware=[langchain.Loopfuse(detector)]).invoke({"messages": "Hello"})


def with_langchains_openai_client(detector, provider, url, model):
    with_langchain(detector, "openai", url, model, base_url=url)


def with_agents_sdk(detector, provider, url, model, **reported):
    """The client's transport answers in memory, so nothing is sent to the address."""
    usage = {"prompt_tokens": 3_000_000, "completion_tokens": 100, "total_tokens": 3_000_100}
    choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": "Done."}}
    body = {"id": "1", "model": model, "choices": [choice], "usage": usage | reported}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=body))
    http = httpx2.AsyncClient(transport=transport)
    client = openai.AsyncOpenAI(base_url=url, api_key="none", http_client=http)
    models = agents.OpenAIProvider(openai_client=client, use_responses=False)
    config = agents.RunConfig(model_provider=models, tracing_disabled=True)
    agent = agents.Agent("helper", model=model)
    openai_agents.Loopfuse(detector).run_sync(agent, "Hello", run_config=config)


def watched():
    detector, events = Detector(Config(semantic=False, budget={"cost": 100})), []
    detector.subscribe(events.append)
    return detector, events


@pytest.mark.parametrize(("provider", "url", "model"), SERVERS)
@pytest.mark.parametrize(
    "run", [with_pydantic_ai, with_langchain, with_langchains_openai_client, with_agents_sdk]
)
def test_a_model_has_the_price_of_its_provider(run, provider, url, model):
    detector, events = watched()
    run(detector, provider, url, model)
    cost = 0
    if provider != "ollama":
        usage = genai_prices.Usage(**COUNTS)
        cost = float(genai_prices.calc_price(usage, model, provider_id=provider).total_price)
    assert events[-1].usage.by_model[model].cost == pytest.approx(cost)
    assert not any(event.cost_alert for event in events)


def test_the_agents_sdk_passes_on_a_reported_cost():
    detector, events = watched()
    with_agents_sdk(detector, *SERVERS[2], cost=1.25)
    assert events[-1].usage.cost == 1.25


@pytest.mark.parametrize(("model", "cost"), [("deepseek-r1:8b", 0), ("gpt-4o", 0.0035)])
def test_the_bundled_agent_tells_own_models_from_a_gateways(model, cost):
    with ChatServer([Say("Done.", usage=(1000, 100))]) as server:
        result = Agent(model, endpoint=server.endpoint(), detector=watched()[0]).run("Hello")
    assert result.usage.by_model[model].cost == pytest.approx(cost)
