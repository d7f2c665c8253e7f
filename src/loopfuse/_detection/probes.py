"""Linear probes, which read the tone of a text from its embedding, in any language.

Each is a ridge regression, fitted to the sentences in ``models/tones.json``.
"""

import functools
import json
from typing import NamedTuple

import numpy as np

from loopfuse.embedding.encoder import Encoder
from loopfuse.embedding.index import Vector
from loopfuse.packaged import MODELS

PROBES_FILE = MODELS / "probes.json"
_EXAMPLES = MODELS / "tones.json"
_RIDGE = 0.5


class Tone(NamedTuple):
    """Each is about 0 for no and 1 for yes."""

    idle: float
    """Thanks, apologies, plans announced and hand-offs, as against substance."""
    retry: float
    """ "That gave nothing, let me try again", as against moving on."""
    failed: float
    nothing: float
    pending: float
    """Of a short result: it is an error, says that nothing was found, or says "not yet"."""


class Probes:
    def __init__(self, encoder: Encoder) -> None:
        # Fitting takes about a second, so it is done beforehand for the models that we ship.
        fitted = json.loads(PROBES_FILE.read_bytes()).get(encoder.id) or fit_probes(encoder)
        rows = np.array(fitted, np.float32)
        self._directions, self._offsets = rows[:, :-1].copy(), rows[:, -1].copy()

    def read(self, vector: Vector) -> Tone:
        return Tone(*(self._directions @ vector + self._offsets).tolist())


def fit_probes(encoder: Encoder) -> list[list[float]]:
    """For each tone, the weights of a ridge regression and then its offset."""
    examples = json.loads(_EXAMPLES.read_bytes())
    rows, embed = [], functools.cache(encoder.embed)
    for tone in Tone._fields:
        if tone in examples:
            yes, no = examples[tone]["yes"], examples[tone]["no"]
        else:  # One kind of result, against all the others.
            results = examples["results"]
            yes, no = (
                results[tone],
                [text for key in results.keys() - {tone} for text in results[key]],
            )
            no.sort()
        vectors = np.array([embed(text) for text in yes + no], np.float64)
        answers = np.repeat([1.0, 0.0], [len(yes), len(no)])
        centred = vectors - vectors.mean(axis=0)
        spread = centred.T @ centred + _RIDGE * np.eye(encoder.dimension)
        weights = np.linalg.solve(spread, centred.T @ answers)
        rows.append(np.append(weights, answers.mean() - vectors.mean(axis=0) @ weights))
    fitted: list[list[float]] = np.round(rows, 4).tolist()
    return fitted
