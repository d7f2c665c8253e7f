"""Whether a model runs on the user's own machines, where tokens cost nothing."""

import ipaddress
import re
from urllib.parse import urlsplit

_SERVER = re.compile(r"ollama(_chat)?|(hosted_)?vllm|sglang|lm[_-]?studio|llama[._-]?cpp|llamafile")
#: The default ports of Ollama and LM Studio, and that of the LiteLLM gateway.
_SERVER_PORTS, _GATEWAY_PORT = (11434, 1234), 4000
#: Names that weights have: a file or folder, an Ollama tag, or a repository with a parameter count.
_WEIGHTS = re.compile(
    r".*\.gguf|\.?/.*|[^:]+:(latest|e?[\d.x]+[bm]\b.*)|[\w.-]+/[\w.-]*\db([-_.][\w.-]*)?"
)
#: A gateway puts one of these before a model that it buys.
_SELLER = re.compile(
    r"(azure|bedrock|cerebras|deepinfra|fireworks|groq|mistral|openrouter|together|vertex)(_ai)?/"
)


def is_self_hosted(model: str, provider: str, base_url: str) -> bool:
    """Whether the provider, the model's prefix or the port is that of a server for own models."""
    host, port = _address(base_url)
    if host.endswith("ollama.com") or model.endswith((":cloud", "-cloud")):
        return False
    names = (provider, re.split("[/:]", model)[0])
    named = any(_SERVER.fullmatch(name.lower()) for name in names)
    return named or (port in _SERVER_PORTS and _is_private(host))


def looks_self_hosted(model: str, provider: str, base_url: str) -> bool:
    """Whether a private address, which may also be a gateway's, serves open weights by name."""
    host, port = _address(base_url)
    name = model.lower()
    if port == _GATEWAY_PORT or provider == "litellm" or name.endswith("-cloud"):
        return False
    return _is_private(host) and not _SELLER.match(name) and bool(_WEIGHTS.fullmatch(name))


def _address(base_url: str) -> tuple[str, int | None]:
    try:
        parts = urlsplit(base_url)
        return parts.hostname or "", parts.port
    except ValueError:
        return "", None


def _is_private(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return bool(host) and ("." not in host or host.endswith((".local", ".internal")))
