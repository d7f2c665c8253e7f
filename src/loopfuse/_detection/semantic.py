"""The semantic layer: cosines with earlier steps and the goal, on a fixed budget of tokens."""

import functools
import importlib
import math
from typing import NamedTuple

from loopfuse._detection.fingerprint import Fingerprint
from loopfuse._detection.novelty import RECENT, Novelty, Overlaps, ramp
from loopfuse._detection.probes import Probes
from loopfuse._detection.repeats import Repeats
from loopfuse._detection.scorer import Raises
from loopfuse._detection.state import DetectionState
from loopfuse._detection.text import digest, shorten
from loopfuse.embedding.encoder import Encoder
from loopfuse.embedding.index import RollingIndex, Vector

#: The most tokens embedded for one step, however long it is and whatever is left to catch up on.
TOKENS_PER_STEP = 88
_ARGUMENT_TOKENS = 18
_THOUGHT_TOKENS = 16
_REPLY_TOKENS = 40
_GOAL_TOKENS = 30
#: What a call of the model costs beyond its tokens.
_TOKENS_PER_TEXT = 4
#: More than this many characters for each token that is kept need not be tokenised.
_CHARS_PER_TOKEN = 5
_EARLIER_STEPS = 3
_CACHED_VECTORS = 1024
_NOT_MEASURED = math.nan


class Semantic(NamedTuple):
    """Closeness is a cosine on the model's own scale: 0 for unrelated texts, 1 for paraphrases."""

    closeness: Raises = 0.0
    """To the earlier attempt that means the most nearly the same."""
    closeness_of_three: Raises = 0.0
    reworded: Raises = 0.0
    """Closeness beyond what the shared words account for."""
    same_again: Raises = 0.0
    """Closeness to an attempt that gave a similar result."""
    close_tries: Raises = 0.0
    """Recent attempts that are close."""
    stale_tries: Raises = 0.0
    """Recent attempts that are close and gave a similar result."""
    on_goal: Raises = _NOT_MEASURED
    retry: Raises = _NOT_MEASURED
    idle: Raises = _NOT_MEASURED


def needs_embedding(
    step: Fingerprint, window: list[Fingerprint], repeats: Repeats, new: Novelty
) -> bool:
    """The gate. The cheap layers settle exact repeats, list work and steps that brought news."""
    if repeats.same_step or not any(bool(each.calls) == bool(step.calls) for each in window):
        return False
    if not step.calls:
        return True
    if new.listed >= 0.7:
        return False
    fruitless, reread = step.failed or step.empty, new.reread > 0.2
    if new.result_overlap > 0.5 and (fruitless or reread or new.near_repeats > 0.4):
        return True
    # A short action can be said again in words that share nothing; a long one hardly can.
    again = fruitless and (window[-1].failed or window[-1].empty)
    tried = new.tries >= (1 if new.new_result < 0.8 else 2)
    return new.action_size < 4 and (again or reread or tried)


def without_embedding(repeats: Repeats) -> Semantic:
    """The signals of a step that was not embedded. The same text has the same meaning."""
    if not repeats.same_step:
        return Semantic()
    times = min(repeats.same_step, 3)
    return Semantic(1.5, 0.5 * times, 0.5, 1.5, times, times)


class Model:
    """What all sessions share: the encoder, its probes, and the latest vectors."""

    def __init__(self, encoder: Encoder) -> None:
        importlib.import_module("faiss")  # The import is slow, so it must not happen in a step.
        self.encoder, self.probes = encoder, Probes(encoder)
        # Agents say the same things in every run. A cache hit still counts against the step's
        # budget, so that no verdict depends on what is cached.
        self.embed = functools.lru_cache(_CACHED_VECTORS)(lambda ids: encoder.embed_tokens(ids))


class StepEmbedder:
    """Embeds what one step needs into its session's index, within the step's budget of tokens."""

    def __init__(self, model: Model, state: DetectionState) -> None:
        self._model, self._encoder, self._state = model, model.encoder, state
        self._tokens = TOKENS_PER_STEP
        self.cosines: dict[int, float] = {}
        """With each earlier step that has been embedded, by its number."""

    def measure(self, step: Fingerprint, new: Novelty, overlaps: Overlaps) -> Semantic:
        window = self._state.window
        own = self._attempt(step)
        if own is None:
            return Semantic()
        thought = self._embed(step.said, _THOUGHT_TOKENS) if step.calls else own
        peers = [at for at, each in enumerate(window) if bool(each.calls) == bool(step.calls)]
        # The likeliest matches first, in case the tokens run out.
        overlap = {at: overlaps.action[at] + overlaps.result[at] for at in peers[-RECENT:]}
        order = sorted(overlap, key=lambda at: (overlap[at], at), reverse=True)
        for at in order[:1]:
            self._attempt(window[at])
        goal = self._goal()
        for at in order[1:_EARLIER_STEPS]:
            if not step.calls or overlap[at] > 0.3:
                self._attempt(window[at])

        found = self._index.search(own)
        close, reworded, again = [0.0] * 3, 0.0, 0.0
        tries = stale = 0.0
        for at in peers:
            cosine = found.get(digest(window[at].attempt))
            if cosine is None:
                continue
            self.cosines[window[at].number] = min(cosine, 1.0)
            closeness = self._closeness(cosine)
            close.append(closeness)
            reworded = max(reworded, closeness - overlaps.action[at])
            again = max(again, closeness * overlaps.result[at])
            if at in overlap:
                tries += ramp(closeness, 0.6, 1.25)
                stale += ramp(closeness, 0.45, 1.1) * ramp(overlaps.result[at], 0.05, 0.5)
        close.sort()
        tone = None if thought is None else self._model.probes.read(thought)
        return Semantic(
            closeness=close[-1],
            closeness_of_three=sum(close[-3:]) / 3,
            reworded=reworded,
            same_again=again,
            close_tries=tries * (1 - new.listed),
            stale_tries=stale * (1 - new.listed),
            on_goal=_NOT_MEASURED if goal is None else self._closeness(float(own @ goal)),
            retry=tone.retry if tone else _NOT_MEASURED,
            idle=tone.idle if tone else _NOT_MEASURED,
        )

    def on_goal(self, step: Fingerprint) -> float | None:
        """How close the step, with its thought, is to the goal."""
        if step.calls and step.said:
            own = self._embed(f"{step.said[:70]} {step.tried}", _ARGUMENT_TOKENS + 6)
        else:
            own = self._attempt(step)
        goal = self._goal()
        return None if own is None or goal is None else self._closeness(float(own @ goal))

    def _closeness(self, cosine: float) -> float:
        scale = self._encoder.calibration
        return (cosine - scale.unrelated) / (scale.paraphrase - scale.unrelated)

    @property
    def _index(self) -> RollingIndex:
        return self._state.index(self._encoder.dimension)

    def _attempt(self, step: Fingerprint) -> Vector | None:
        tokens = _ARGUMENT_TOKENS if step.calls else _REPLY_TOKENS
        return self._embed(step.attempt, tokens, keep=True)

    def _goal(self) -> Vector | None:
        state = self._state
        if state.goal_vector is None:
            vector = self._embed(state.goal.text, _GOAL_TOKENS)
            state.update_goal(vector=b"" if vector is None else vector.tobytes())
        return state.goal_vector

    def _embed(self, text: str, most: int, *, keep: bool = False) -> Vector | None:
        if keep and (key := digest(text)) in self._index:
            return self._index.vector(key)
        if not text or self._tokens <= _TOKENS_PER_TEXT:
            return None
        ids = _ends(self._encoder.tokenize(shorten(text, most * _CHARS_PER_TOKEN)), most)
        if not ids or len(ids) + _TOKENS_PER_TEXT > self._tokens:
            return None
        self._tokens -= len(ids) + _TOKENS_PER_TEXT
        vector: Vector = self._model.embed(tuple(ids))
        if keep:
            self._state.add_vector(key, vector)
        return vector


def _ends(ids: list[int], most: int) -> list[int]:
    """Sample a long text by its start, which gives the topic, and its end, the conclusion."""
    return ids if len(ids) <= most else ids[: most - most // 3] + ids[-(most // 3) :]
