"""Pairwise similarity of steps, for display. A verdict lacks it, as few steps are embedded."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from loopfuse._detection.text import split
from loopfuse.config import Config
from loopfuse.detector import Detector

_TOKENS = 48


class StepSimilarity:
    """Cosine similarity of embeddings or, with ``semantic = false``, Jaccard index of words."""

    def __init__(self, config: Config) -> None:
        encoder = Detector(config).encoder
        self.name = "cosine" if encoder else "word overlap"
        self.floor = encoder.calibration.unrelated if encoder else 0.0
        """What unrelated texts score."""
        self._embed = encoder and lru_cache(4096)(partial(encoder.embed, max_tokens=_TOKENS))

    def matrix(self, texts: Sequence[str]) -> NDArray[np.float64]:
        if self._embed:
            vectors = np.array([self._embed(text) for text in texts], np.float64)
            return np.minimum(vectors @ vectors.T, 1.0)
        words = [set(split(text)) for text in texts]
        return np.array([[len(a & b) / len(a | b) if a | b else 1.0 for b in words] for a in words])
