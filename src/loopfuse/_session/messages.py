"""Turn findings and budget statuses into verdicts, with a message in the session's language."""

import math

from loopfuse._detection.finding import Finding
from loopfuse._session.budgets import BudgetStatus
from loopfuse._values import quote
from loopfuse.config import Config
from loopfuse.locales import locale
from loopfuse.verdict import MARK, Action, Kind, Verdict


class Messages:
    def __init__(self, config: Config) -> None:
        self._overrides = config.messages
        self._language = None if config.language == "auto" else config.language
        self._enforced = not config.watch_only

    def plain(self, step: int) -> Verdict:
        """A continue with no measurements."""
        return Verdict(step=step, enforced=self._enforced)

    def for_finding(self, finding: Finding, step: int, language: str) -> Verdict:
        message = _marked(finding.message) if finding.message else ""
        if finding.template and not message:
            terms = self._locale(language)["terms"]
            message = self._fill(
                language,
                finding.template,
                count=finding.count,
                tool=finding.tool or terms["a_tool"],
                tried=quote(finding.tried) if finding.tried else terms["no_arguments"],
                got=quote(finding.got) if finding.got else terms["nothing"],
            )
        return Verdict(
            action=finding.action,
            kind=finding.kind,
            reason=finding.reason,
            message=message,
            evidence=finding.evidence,
            step=step,
            score=finding.score,
            signals=finding.signals,
            enforced=self._enforced,
            degraded=bool(finding.faults),
        )

    def for_cooldown(self, tool: str, seconds: float, base: Verdict, language: str) -> Verdict:
        """A nudge to leave a tool alone, with the measurements of ``base``."""
        whole = math.ceil(seconds)
        message = self._fill(language, "resting", tool=tool, seconds=whole)
        reason = f"{tool} was used too often, and rests for {whole} s."
        kind = base.kind or Kind.REPEAT
        return base.model_copy(
            update={"action": Action.NUDGE, "kind": kind, "reason": reason, "message": message}
        )

    def for_budget(self, status: BudgetStatus, base: Verdict, language: str) -> Verdict:
        """A nudge or a stop for a budget, with the measurements of ``base``."""
        action = Action.STOP if status.spent else Action.NUDGE
        used, limit = status.show(status.used), status.show(status.limit)
        setting = f"tools.{status.tool}.max_calls" if status.tool else f"budget.{status.name}"
        state = "used up" if status.spent or status.tool else "nearly used up"
        message = self._fill(
            language,
            "nudge_calls" if status.tool and not status.spent else f"{action}_budget",
            budget=self._locale(language)["terms"][status.name],
            used=used,
            limit=limit,
            tool=status.tool,
        )
        whose = " of a parent session" * status.inherited
        reason = f"The limit {setting}{whose} is {state}: {used} of {limit}."
        return base.model_copy(
            update={"action": action, "kind": Kind.BUDGET, "reason": reason, "message": message}
        )

    def _locale(self, language: str) -> dict[str, dict[str, str]]:
        return locale(self._language or language)

    def _fill(self, language: str, key: str, **fields: object) -> str:
        """Stop messages are for the end user. All others are for the model, and are marked."""
        template = self._overrides.get(key) or self._locale(language)["messages"][key]
        text = template.format(**fields)
        return text if key.startswith("stop_") else _marked(text)


def _marked(text: str) -> str:
    """One line that starts with the marker, which is how our messages are recognised."""
    text = " ".join(text.splitlines())
    return text if text.startswith(MARK) else f"{MARK} {text}"
