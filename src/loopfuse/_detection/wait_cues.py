"""The words by which a call or a result says that something takes time, in four languages."""

import functools
import re

_SHORT = 480
_LONG = 4000
#: Words such as "running" occur in any text, so the probe must not rule them out.
_PROBE_AGREES = 0.2

# A status field counts wherever it stands; "pending" does not in a long record, such as an order.
_STATUS = r"(?:status|state|phase)\W{1,4}"
_AT_WORK = re.compile(
    _STATUS + r"(?:in.progress|running|queued|processing)\b"
    r"|\"(?:done|ready|finished|completed?)\": ?false"
)
_PENDING = re.compile(
    r"in.progress|(?<!not )(?<!no )\b(?:running|pending|queued|processing|waiting|starting"
    r"|building|deploying|provisioning|initiali[sz]ing)\b|creating\b|not (?:yet|ready)\b"
    r"|(?:status|phase|\"state)\W{1,4}(?!miss|fail|pass|warn|noth)[a-z]{3,14}ing\b"
    r"|^\W{0,3}(?:scheduled|started|submitted)\W{0,3}$|"
    + _STATUS
    + r"(?:scheduled|started|submitted)"
    # 중 and 中 after a verb say that it is going on, and before a noun mean "among".
    r"|[가-힣]{2} ?중(?:[입이]|\s*(?:$|[^\w\s]))|[\u30a0-\u30ff\u4e00-\u9fff]{2}中(?:で|\W|$)"
    r"|正在|尚未|排队|まだ|待機|아직|대기(?!업)"
)
_OVER = re.compile(r"\bpassed\b|\bsuccessfully\b|未找到")
_BUSY = re.compile(
    r"(?<!line )\b(?:429|502|503|504|529)\b|rate.?limit|too many requests|overloaded|temporar"
    r"|try again later|retry.after|connection refused"
    r"|잠시 후|한도|しばらく|一時的|レート制限|稍后|繁忙|限流|频繁"
)
_WAITING_TOOL = re.compile(
    r"(?i)^(?:sleep|a?wait|poll)|(?:sleep|wait|pause|delay)$|wait.?(?:for|until)"
)
_WAITING_COMMAND = re.compile(
    r"sleep\W{1,3}(?:-s\w* )?[\d$]|(?:^|\d )wait(?:$|\W\d)|--wait\b|ctl wait "
)
_SLEEP = re.compile(r"(?i)sleep\W{1,3}(?:-s\w* )?(\d{1,6})(m\b)?")
_SAYS_WAIT = re.compile(
    r"\b(?:wait|back(?:ing)?.?off|paus)|기다|대기|待[ちっつ機]|等[待一几\d]|稍等"
)


def is_pending(result: str, *, failed: bool, probe: float | None = None) -> bool:
    """A status that says the work is still going on. ``probe`` is the tone ``pending``."""
    text = result[:_LONG].lower()
    if _AT_WORK.search(text):
        return True
    return (
        not failed
        and (probe is None or probe > _PROBE_AGREES)
        and len(text) <= _SHORT
        and bool(_PENDING.search(text))
        and not _OVER.search(text)
    )


def is_busy(result: str) -> bool:
    """A transient fault, such as a rate limit."""
    return _BUSY.search(result[:_SHORT].lower()) is not None


@functools.lru_cache(maxsize=1024)
def _is_waiting_tool(name: str) -> bool:
    return _WAITING_TOOL.search(name) is not None


def sleeps(tool: str, arguments: str) -> bool:
    """A call that sleeps or blocks. Long arguments may be code that merely mentions it."""
    text = arguments.lower() if len(arguments) <= _SHORT else ""
    mentions = "sleep" in text or "wait" in text
    return _is_waiting_tool(tool) or (mentions and _WAITING_COMMAND.search(text) is not None)


def seconds_slept(arguments: str) -> float:
    found = _SLEEP.search(arguments)
    return float(found[1]) * (60 if found[2] else 1) if found else 0.0


def says_wait(reply: str) -> bool:
    return _SAYS_WAIT.search(reply.lower()) is not None
