"""Choose among the user's models."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopfuse.detector import Detector
from loopfuse.embedding.index import RollingIndex
from loopfuse.errors import ConfigError


@dataclass(frozen=True, slots=True)
class Tier:
    model: str
    examples: Sequence[str] = ()
    """Tasks that this model is the right one for."""
    context_tokens: int | None = None
    """The largest request that it should get."""


class Router:
    """Tiers from the cheapest to the strongest. ``detector`` lends its embedding model."""

    def __init__(self, tiers: Sequence[Tier | str], *, detector: Detector | None = None) -> None:
        self.tiers = [tier if isinstance(tier, Tier) else Tier(tier) for tier in tiers]
        self._models = [tier.model for tier in self.tiers]
        if isinstance(tiers, str) or not tiers or not all(self._models):
            raise ConfigError("give the name of a model, or a Router with a list of them")
        if len(set(self._models)) < len(self._models):
            raise ConfigError("each tier needs a model of its own")
        if any(isinstance(tier.examples, str) for tier in self.tiers):
            raise ConfigError("a tier's examples are a list of tasks")
        self._examples = [(n, text) for n, tier in enumerate(self.tiers) for text in tier.examples]
        self._encoder = (detector or Detector()).encoder if self._examples else None
        if self._encoder is not None:
            self._index = RollingIndex(self._encoder.dimension, len(self._examples))
            for key, (_, text) in enumerate(self._examples):
                self._index.add(key, self._encoder.embed(text))
        elif self._examples:
            raise ConfigError("examples need the embedding model, and semantic is false")

    def choose(self, task: str, tokens: int = 0) -> str:
        """The model whose example is most like the task, or the next that holds ``tokens``."""
        tier = 0
        if self._encoder is not None:
            cosines = self._index.search(self._encoder.embed(task))
            example, cosine = next(iter(cosines.items()))
            if cosine > self._encoder.calibration.unrelated:
                tier = self._examples[example][0]
        return self.fit(self._models[tier], tokens)

    def fit(self, model: str, tokens: int) -> str:
        """This model or the next that holds ``tokens``; failing that, the one that holds most."""
        tiers = self.tiers[self._models.index(model) :]
        largest = max(self.tiers, key=lambda tier: tier.context_tokens or float("inf"))
        return next((tier for tier in tiers if _holds(tier, tokens)), largest).model

    def above(self, model: str, tokens: int = 0) -> str | None:
        """The next stronger model that holds ``tokens``, to take over after a loop."""
        tiers = self.tiers[self._models.index(model) + 1 :]
        return next((tier.model for tier in tiers if _holds(tier, tokens)), None)


def _holds(tier: Tier, tokens: int) -> bool:
    return tier.context_tokens is None or tokens <= tier.context_tokens
