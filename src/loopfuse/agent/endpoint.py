"""The settings of an OpenAI-compatible server, and a client for them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from loopfuse.errors import ConfigError
from loopfuse.guards import RateLimiter

if TYPE_CHECKING:
    from openai import AsyncOpenAI


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where requests go, and what happens when one fails."""

    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    """``None`` leaves these to the client: ``OPENAI_BASE_URL`` and ``OPENAI_API_KEY``."""
    _: KW_ONLY
    retries: int = 2
    backoff: float = 0.5
    """Seconds before the first retry. It doubles; a ``Retry-After`` header comes first."""
    fallbacks: Sequence[str] = ()
    """Models to try, in order, once a model's retries are used up."""
    limiter: RateLimiter | None = None
    """Asked before every attempt, under the session's client."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """More fields for every request, such as ``temperature``."""

    def __post_init__(self) -> None:
        if self.retries < 0 or not self.backoff >= 0:
            raise ConfigError("retries and backoff cannot be negative")
        if isinstance(self.fallbacks, str):
            raise ConfigError(f"fallbacks is a list of models: [{self.fallbacks!r}]")
        if taken := {"model", "messages", "stream", "tools"}.intersection(self.options):
            raise ConfigError(f"options cannot set {min(taken)}, which the agent does")


def open_client(endpoint: Endpoint) -> "AsyncOpenAI":
    try:
        import httpx2
        import openai
    except ImportError:
        raise ConfigError("The agent needs the openai package: install loopfuse[agent].") from None
    bad_address = ConfigError("The base URL must look like http://localhost:8080/v1.")
    try:
        # The client's own retries would bypass the limiter, and do not cover a broken stream.
        client = openai.AsyncOpenAI(
            base_url=endpoint.base_url, api_key=endpoint.api_key, max_retries=0
        )
    except httpx2.InvalidURL:
        raise bad_address from None
    except openai.OpenAIError:
        raise ConfigError(
            "There is no API key. Set OPENAI_API_KEY; for a server that needs none, to any text."
        ) from None
    if client.base_url.scheme not in ("http", "https") or not client.base_url.host:
        raise bad_address
    if not (client.api_key.isascii() and client.api_key.isprintable()):
        raise ConfigError("The API key holds a line break or another character that no key has.")
    return client
