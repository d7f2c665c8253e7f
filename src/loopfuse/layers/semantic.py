"""True cosines between a step and the earlier ones, within a fixed budget of tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from loopfuse.embedding.encoder import Encoder
from loopfuse.layers.fingerprint import Print
from loopfuse.layers.novelty import Novelty, Overlaps
from loopfuse.layers.text import digest
from loopfuse.trail import Trail


class Semantic(NamedTuple):
    action_cosine: float = 0.0


def measure(encoder: Encoder, trail: Trail, step: Print) -> tuple[Semantic, dict[int, float]]:
    for each in (*trail.window[-1:], step):
        text = each.tried if each.calls else each.said
        if trail.index is None or digest(text) not in trail.index:
            trail.add_vector(digest(text), encoder.embed(text, 32))
    assert trail.index
    found = trail.index.search(trail.index.vector(digest(text)))
    keys = {each.number: digest(each.tried if each.calls else each.said) for each in trail.window}
    cosines = {number: found[key] for number, key in keys.items() if key in found}
    return Semantic(max(cosines.values(), default=0.0)), cosines
