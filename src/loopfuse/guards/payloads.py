"""An alert as Slack, Discord and plain JSON take it.

Ids, metadata and tool names are untrusted, so they go only where the service reads no markup and no
mentions. The title holds none of them.
"""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from loopfuse._values import json_safe, printable
from loopfuse._values.credentials import redacted
from loopfuse._values.reader import map_text
from loopfuse.guards.alerts import Alert

#: Slack allows 3,000 characters in a section, and Discord 4,096 in a description.
_MOST_CHARACTERS = 2900
_COLOURS = {"low": 0x95A5A6, "medium": 0xF1C40F, "high": 0xE67E22, "critical": 0xE74C3C}
_TITLES = {"cost": "A session is costly", "summary": "Cost summary"}


def _slack(alert: Alert) -> dict[str, Any]:
    def block(kind: str, text: str) -> dict[str, Any]:
        return {"type": kind, "text": {"type": "plain_text", "text": text, "emoji": False}}

    title = _title(alert)
    return {"text": title, "blocks": [block("header", title), block("section", _details(alert))]}


def _discord(alert: Alert) -> dict[str, Any]:
    fenced = "```\n{}\n```".format(_details(alert).replace("`", "'"))
    embed = {"title": _title(alert), "description": fenced, "color": _COLOURS[alert.severity]}
    return {"embeds": [embed], "allowed_mentions": {"parse": []}}


def _plain(alert: Alert) -> Any:
    return map_text(json_safe(asdict(alert)), redacted)


PAYLOADS: dict[str, Callable[[Alert], Any]] = {"slack": _slack, "discord": _discord, "json": _plain}


def _title(alert: Alert) -> str:
    done = "stopped" if alert.type == "stop" else "nudged"
    what = _TITLES.get(alert.type, f"An agent {'was' if alert.enforced else 'would be'} {done}")
    return f"loopfuse: {what} ({alert.severity}{'' if alert.enforced else ', watch-only'})"


def _details(alert: Alert) -> str:
    cost = f"${alert.known_cost:,.2f}"
    if alert.unpriced_tokens:
        cost = f"at least {cost}" if alert.known_cost else "unknown"
    rows = [
        ("Session", alert.session_id),
        ("Client", alert.client),
        ("Kind", alert.kind),
        ("Step", alert.step),
        ("Tokens", f"{alert.tokens:,}"),
        ("Cost", cost),
        ("Text", alert.text),
        *alert.metadata.items(),
    ]
    lines = [alert.reason, *(f"{name}: {value}" for name, value in rows if value is not None)]
    return _clip(
        "\n".join(printable(_clip(redacted(line), 500)) for line in lines), _MOST_CHARACTERS
    )


def _clip(text: str, limit: int) -> str:
    """Counted in UTF-16 units, the strictest way in which a service may count characters."""
    units = text.encode("utf-16-le", "replace")
    if len(units) <= 2 * limit:
        return text
    return units[: 2 * limit - 2].decode("utf-16-le", "ignore") + "…"
