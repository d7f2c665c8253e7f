"""Read a critic's reply, and tell whether drafts or critiques have changed."""

import difflib
import json
import re
from collections.abc import Sequence
from itertools import islice

from loopfuse.detector import Detector

_ISSUES = re.compile(r"[\"']issues[\"']\s{0,16}:\s{0,16}", re.IGNORECASE)
_MOST_LISTS = 16
_MOST_ISSUES = 32
_TOKEN = re.compile(r"\s{0,64}(?:\d+(?:[.,]\d+)*|[A-Za-z]+|\S)")
#: Numbers, operators and indents must match exactly, since they hardly move an embedding.
_EXACT = re.compile(r"\d+(?:[.,]\d+)*|[-+*/<>=%&|^~_$€£¥₩\[\](){}]|\n[ \t]+")
_MOST_TOKENS = 8000
_CONTEXT_TOKENS = 3
# How far from the cosine of a typical paraphrase towards 1 two texts must be to count as one.
_SAME_WORDING = 0.85
_SAME_ISSUE = 0.35


def read_issues(text: str) -> list[str] | None:
    """The issues in a critique, whatever surrounds its JSON. ``None`` if it cannot be read."""
    lists = []
    for count, match in enumerate(islice(_ISSUES.finditer(text), _MOST_LISTS + 1)):
        try:
            value = json.JSONDecoder().raw_decode(text, match.end())[0]
        except (ValueError, RecursionError):
            value = None
        lists.append(value if isinstance(value, list) and count < _MOST_LISTS else None)
    # A critic may quote the form for approval and go on to find fault.
    if found := next(filter(None, reversed(lists)), None):
        return list(map(_as_sentence, found[:_MOST_ISSUES]))
    return [] if lists and None not in lists else None


def _as_sentence(issue: object) -> str:
    return issue if isinstance(issue, str) else json.dumps(issue, ensure_ascii=False)


def same_meaning(detector: Detector, old: str, new: str) -> bool:
    """Whether a revision only rewords. Edits are embedded alone, as the whole would hide them."""
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    if max(len(before), len(after)) > _MOST_TOKENS:
        return old == new
    for change in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT_TOKENS):
        was, now = before[change[0][1] : change[-1][2]], after[change[0][3] : change[-1][4]]
        if not _alike(detector, "".join(was), "".join(now), _SAME_WORDING):
            return False
    return True


def matches_any(detector: Detector, issue: str, issues: Sequence[str]) -> bool:
    """Whether an issue is one of these, in the same words or in others."""
    return issue in issues or any(_alike(detector, issue, other, _SAME_ISSUE) for other in issues)


def _alike(detector: Detector, a: str, b: str, strictness: float) -> bool:
    if _EXACT.findall(a) != _EXACT.findall(b):
        return False
    if detector.encoder is None:
        return a.split() == b.split()
    paraphrase = detector.encoder.calibration.paraphrase
    return detector.similarity(a, b) >= paraphrase + strictness * (1 - paraphrase)
