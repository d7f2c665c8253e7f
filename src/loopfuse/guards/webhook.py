"""Post alerts to Slack, Discord or any endpoint that takes JSON. The URL is a secret."""

import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from typing import TYPE_CHECKING, Any, Literal

from loopfuse.detector import Detector
from loopfuse.errors import ConfigError
from loopfuse.guards.alerts import Alert, Alerts
from loopfuse.guards.payloads import PAYLOADS

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger("loopfuse")

_ATTEMPTS = 5
_REQUEST_SECONDS = 10
_LONGEST_WAIT = 3600.0
_HOSTS = {
    "slack": ("hooks.slack.com", "hooks.slack-gov.com"),
    "discord": ("discord.com", "discordapp.com", "ptb.discord.com", "canary.discord.com"),
}
#: These loggers write a request's URL, host or headers.
_HTTP_LOGGERS = ("httpx2", *(f"httpcore2.{x}" for x in ("connection", "http11", "proxy", "socks")))
_POSTING = ContextVar("loopfuse_posting", default=False)


class _PostError(Exception):
    """Never holds the URL. ``retry`` is whether to try again, or the seconds until then."""

    def __init__(self, cause: str, retry: bool | float) -> None:
        super().__init__(cause)
        self.retry = retry


class Webhook(Alerts):
    """``Alerts`` that are posted to a URL. Its host chooses the format, unless ``format`` does."""

    def __init__(
        self,
        detector: Detector,
        url: str,
        *,
        format: Literal["slack", "discord", "json"] | None = None,
        nudges: bool = False,
        summary_every: float | None = None,
        include_text: bool = False,
    ) -> None:
        # These are slow to import. A fork during an import in the sending thread could deadlock.
        import httpx2
        import stamina

        try:
            target = httpx2.URL(url.strip())
        except (httpx2.InvalidURL, AttributeError, ValueError):
            target = httpx2.URL()
        if target.scheme not in ("http", "https") or not target.host:
            raise ConfigError("a webhook needs a whole URL that starts with https:// or http://")
        by_host = next((name for name, hosts in _HOSTS.items() if target.host in hosts), "json")
        service = format or by_host
        if service not in PAYLOADS:
            raise ConfigError(f"a webhook's format is one of {', '.join(PAYLOADS)}")
        if service == "discord":  # Otherwise it answers before it knows if the message was saved.
            target = target.copy_set_param("wait", "true")
        for name in _HTTP_LOGGERS:
            logging.getLogger(name).addFilter(_outside_webhook)

        def deliver(alert: Alert) -> None:
            payload = PAYLOADS[service](alert)
            try:
                for attempt in stamina.retry_context(
                    _retry, _ATTEMPTS, timeout=None, wait_initial=1, name="loopfuse.webhook"
                ):
                    with attempt:
                        if failure := _post(target, payload):
                            raise failure
            except _PostError as failure:
                log.warning("A %s alert did not reach the webhook: %s.", alert.type, failure)

        super().__init__(
            detector, deliver, nudges=nudges, summary_every=summary_every, include_text=include_text
        )


def _outside_webhook(_: logging.LogRecord) -> bool:
    return not _POSTING.get()


def _retry(error: BaseException) -> bool | float:
    return error.retry if isinstance(error, _PostError) else False


def _post(url: "httpx2.URL", payload: Any) -> _PostError | None:
    """A failure is returned, so that it has no link to an exception that holds the URL."""
    import httpx2

    _POSTING.set(True)  # It is never reset, since this thread only posts.
    try:
        response = httpx2.post(url, json=payload, timeout=_REQUEST_SECONDS)
    except Exception as error:
        return _PostError(type(error).__name__, isinstance(error, httpx2.TransportError))
    if response.is_success:
        return None
    status = response.status_code
    transient = status in (408, 429) or response.is_server_error
    return _PostError(f"HTTP {status}", transient and (_retry_after(response) or True))


def _retry_after(response: "httpx2.Response") -> float:
    """The longer of ``Retry-After``, in seconds or as a date, and Discord's ``retry_after``."""
    waits = [0.0]
    header = response.headers.get("Retry-After", "")
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(header)
        waits.append(mktime_tz(date) - time.time() if date else float(header))
    with suppress(ValueError, TypeError, KeyError):
        waits.append(float(response.json()["retry_after"]))
    return min(max(waits), _LONGEST_WAIT)
