"""Old messages as passages in FAISS, recalled by relevance and importance."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from loopfuse._detection.text import digest
from loopfuse._values import quote
from loopfuse.agent.messages import MessageGroup
from loopfuse.embedding.encoder import Encoder
from loopfuse.embedding.index import RollingIndex
from loopfuse.transcripts.usage import estimate_tokens

#: Passages in each of the two indexes. When one is full, its oldest are evicted.
INDEX_SIZE = 4096
_PASSAGE_TOKENS = 32
_MOST_PER_TEXT = 96
_PIECE = re.compile(r"[^\n.!?。！？]{1,160}\w{0,24}[\n.!?。！？]{0,8}")
_IMPORTANCE = {"user": 1.0, "assistant": 0.4, "tool": 0.2}
#: Relevance runs from 0 for unrelated text to 1 for a paraphrase; importance adds up to this much.
_WEIGHT = 0.3
_WORTH_RECALLING = 0.3


class _Passage(NamedTuple):
    order: int
    label: str
    text: str
    importance: float


class Archive:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        # Important passages have their own index, so that tool output cannot evict the user's.
        self._indexes = [RollingIndex(encoder.dimension, INDEX_SIZE) for _ in range(2)]
        self._passages: dict[int, _Passage] = {}
        self._added = 0

    def __len__(self) -> int:
        return len(self._passages)

    def add(self, group: MessageGroup) -> None:
        for role, label, whole in group.parts():
            importance = _IMPORTANCE[role] if group.importance is None else group.importance
            for text in _passages_of(whole):
                key = digest(f"{role} {text}")
                if key not in self._passages:
                    self._indexes[importance > 0.5].add(key, self._encoder.embed(text))
                # A repeated passage moves to the end, as the order tells the model what is current.
                self._added += 1
                self._passages[key] = _Passage(self._added, label, text, importance)
        kept = {key for index in self._indexes for key in index.keys}
        for key in self._passages.keys() - kept:
            del self._passages[key]

    def recall(self, queries: Sequence[str], tokens: int, shown: str) -> list[str]:
        """The best passages that fit in ``tokens`` and are not in ``shown``, oldest first."""
        scale, scores = self._encoder.calibration, dict[int, float]()
        for vector in map(self._encoder.embed, queries):
            for index in self._indexes:
                for key, cosine in index.search(vector).items():
                    relevance = (cosine - scale.unrelated) / (scale.paraphrase - scale.unrelated)
                    score = relevance + _WEIGHT * self._passages[key].importance
                    scores[key] = max(score, scores.get(key, score))
        lines = {}
        for key in sorted(scores, key=scores.__getitem__, reverse=True):
            passage = self._passages[key]
            # Quoted, so that a tool's output cannot pass for the user's words.
            line = f"- {quote(passage.label)}: {quote(passage.text)}"
            if passage.text in shown or line in shown:
                continue
            tokens -= estimate_tokens(line) + 1
            if scores[key] < _WORTH_RECALLING or tokens < 0:
                break
            lines[passage.order] = line
        return [lines[order] for order in sorted(lines)]


def _passages_of(text: str) -> list[str]:
    """Runs of whole sentences or lines. Of a very long text, those at its start and its end."""
    reach = _MOST_PER_TEXT * _PASSAGE_TOKENS * 4
    found = list(_split(text if len(text) <= 2 * reach else f"{text[:reach]}\n{text[-reach:]}"))
    del found[_MOST_PER_TEXT // 2 : -_MOST_PER_TEXT // 2]
    return found


def _split(text: str) -> Iterator[str]:
    start = 0
    for piece in _PIECE.finditer(text):
        if estimate_tokens(text[start : piece.end()]) > _PASSAGE_TOKENS:
            if passage := text[start : piece.start()].strip():
                yield passage
            start = piece.start()
    if passage := text[start : start + 8 * _PASSAGE_TOKENS].strip():
        yield passage
