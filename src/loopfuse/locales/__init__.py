"""Message templates in four languages, and the choice of language."""

import difflib
import re
import string
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

_LOCALES = Path(__file__).parent
_LOOP_FIELDS: tuple[str, ...] = ("count", "tool", "tried", "got")
_BUDGET_FIELDS = ("budget", "used", "limit", "tool")

_HANGUL = re.compile(r"[\uac00-\ud7a3\u3131-\u318e]")
_KANA = re.compile(r"[\u3041-\u3096\u30a1-\u30fa\uff66-\uff9d]")
_HAN = re.compile(r"[\u3400-\u9fff]")
_LETTER = re.compile(r"[^\W\d_]")


@cache
def locale(language: str) -> dict[str, dict[str, str]]:
    """The tables ``messages`` and ``terms`` of one language."""
    return tomllib.loads((_LOCALES / f"{language}.toml").read_text("utf-8"))


def check_templates(templates: Mapping[str, str]) -> None:
    """Raise ``ValueError`` now for a template that would fail in the middle of a run."""
    for key, template in templates.items():
        known = locale("en")["messages"]
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"
            raise ValueError(f"unknown template {key}; {hint}")
        if not template.strip():
            raise ValueError(f"{key} is empty")
        allowed = _BUDGET_FIELDS if key.endswith(("budget", "calls")) else _LOOP_FIELDS
        allowed = ("tool", "seconds") if key == "resting" else allowed
        try:
            parts = list(string.Formatter().parse(template))
        except ValueError:
            raise ValueError(f"{key} has an unmatched brace; double it to keep it") from None
        for _, name, spec, conversion in parts:
            if name is not None and (name not in allowed or spec or conversion):
                choices = ", ".join(f"{{{field}}}" for field in allowed)
                raise ValueError(f"{key} has a placeholder {{{name}}}; it may use only {choices}")


def language_of(text: str, so_far: str) -> str:
    """The language that a text's script suggests, or ``so_far`` where it suggests none."""
    text = text if len(text) <= 2000 else text[:1000] + text[-1000:]
    letters = len(_LETTER.findall(text))
    hangul, kana, han = (len(script.findall(text)) for script in (_HANGUL, _KANA, _HAN))
    # Code and product names are in Latin letters in every language, so a small share is enough.
    if 8 * (hangul + kana + han) <= letters:
        return "en" if letters > 3 else so_far
    if hangul > kana and 3 * hangul >= han:
        return "ko"
    return "ja" if 10 * kana > han or (so_far == "ja" and han <= 8) else "zh"
