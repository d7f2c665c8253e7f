"""Put what the judge and the budgets found into verdicts."""

import math
import re

from loopfuse.config import Config
from loopfuse.finding import Finding
from loopfuse.keeping.budgets import Gauge
from loopfuse.messages import Phrasebook, printable, quote
from loopfuse.verdict import Action, Kind, Verdict

_REASONS = {
    Kind.REPEAT: "The same call{to} gave the same result {count} times.",
    Kind.CYCLE: "The agent went round the same steps and learned nothing new in {count} of them.",
    Kind.REWORDED: "{count} similar attempts{with_} brought nothing new.",
    Kind.ERROR_STREAK: "{count} calls{to} failed without progress.",
    Kind.CHATTER: "{count} replies said much the same thing.",
    Kind.CHANT: "A reply repeated one phrase {count} times.",
    Kind.STALLED_POLL: "{count} checks{with_} showed no change.",
    Kind.DRIFT: "The agent's recent steps have moved away from its goal.",
}
_SAME_ARGUMENTS = "The same call{to} was made {count} times."
_TOO_FAST = "{count} calls{to} came within a minute."
#: Up to three words, as in "Python REPL". A confused model puts arguments or prose in a name.
_NAME = re.compile(r"[\w.:/-]{1,64}(?: [\w.:/-]{1,20}){0,2}")


def name_of(text: str) -> str:
    """A tool's or model's name, fit for a log line or a store. A model can make up anything."""
    return printable(text[:128])


def _repeats(finding: Finding) -> tuple[int, str | None]:
    """The count that is true of a finding, and the reason if it is a limit on use and no repeat."""
    count, signals = finding.count, finding.signals
    if finding.too_fast:
        return count, _TOO_FAST
    if finding.kind is not Kind.REPEAT or "same_step" not in signals:
        return count, None
    if same := int(signals["same_step"]):
        return min(count, same + 1), None  # The evidence also holds steps that are merely alike.
    return count, _SAME_ARGUMENTS


class Wording:
    """Reasons are for the developer, in English. Messages are in the session's language."""

    def __init__(self, config: Config) -> None:
        self._book = Phrasebook(config.messages)
        self._language = None if config.language == "auto" else config.language
        self._enforced = not config.watch_only

    def quiet(self, step: int) -> Verdict:
        return Verdict(step=step, enforced=self._enforced)

    def finding(
        self, finding: Finding, step: int, language: str, *, blocked: bool = False
    ) -> Verdict:
        reason = message = ""
        action = Action.NUDGE if blocked else finding.action
        if action is not Action.CONTINUE:
            language = self._language or language
            kind, tool = finding.kind or Kind.REPEAT, name_of(finding.tool)
            count, overuse = _repeats(finding)
            named = tool if all(map(_NAME.fullmatch, tool.split(", "))) else ""
            reason = (overuse or _REASONS[kind]).format(
                count=count, to=named and f" to {named}", with_=named and f" with {named}"
            )
            key = f"{action}_{kind}"
            if blocked:
                key = "blocked"
            elif action is Action.NUDGE and not tool and kind not in (Kind.CHANT, Kind.DRIFT):
                key = "nudge_chatter"  # There is no call to name.
            elif action is Action.NUDGE and overuse:
                key = "nudge_overuse"
            term = self._book.term
            message = self._book.say(
                language,
                key,
                count=count,
                tool=tool,
                tried=quote(finding.tried) if finding.tried else term(language, "no_arguments"),
                got=quote(finding.got) if finding.got else term(language, "nothing"),
            )
        return Verdict(
            action=action,
            kind=finding.kind,
            reason=reason,
            message=message,
            evidence=finding.evidence,
            step=step,
            score=finding.score,
            signals=finding.signals,
            enforced=self._enforced,
            degraded=finding.degraded,
        )

    def resting(self, tool: str, seconds: float, base: Verdict, language: str) -> Verdict:
        """A nudge to leave a tool alone, with the measurements of ``base``."""
        whole = math.ceil(seconds)
        message = self._book.say(self._language or language, "resting", tool=tool, seconds=whole)
        reason = f"{tool} was used too often, and rests for {whole} s."
        kind = base.kind or Kind.REPEAT
        return base.model_copy(
            update={"action": Action.NUDGE, "kind": kind, "reason": reason, "message": message}
        )

    def gauge(self, gauge: Gauge, base: Verdict, language: str) -> Verdict:
        """A verdict on a budget, with the measurements of ``base``."""
        language = self._language or language
        action = Action.STOP if gauge.spent else Action.NUDGE
        used, limit = gauge.show(gauge.used), gauge.show(gauge.limit)
        setting = f"tools.{gauge.tool}.max_calls" if gauge.tool else f"budget.{gauge.name}"
        state = "used up" if gauge.spent or gauge.tool else "nearly used up"
        message = self._book.say(
            language,
            "nudge_calls" if gauge.tool and not gauge.spent else f"{action}_budget",
            budget=self._book.term(language, gauge.name),
            used=used,
            limit=limit,
            tool=gauge.tool,
        )
        reason = f"The limit {setting} is {state}: {used} of {limit}."
        return base.model_copy(
            update={"action": action, "kind": Kind.BUDGET, "reason": reason, "message": message}
        )
