"""The semantic layer: cosines with earlier steps and the goal, on a fixed budget of tokens."""

import functools
import importlib
import math
from typing import NamedTuple

from loopfuse._detection.fingerprint import Fingerprint
from loopfuse._detection.novelty import RECENT, Novelty, Overlaps, ramp
from loopfuse._detection.probes import Probes, Tone
from loopfuse._detection.repeats import Repeats
from loopfuse._detection.scorer import Raises, Unscored
from loopfuse._detection.state import DetectionState
from loopfuse._detection.text import digest, shorten
from loopfuse.embedding.encoder import Encoder, ends
from loopfuse.embedding.index import RollingIndex, Vector

#: The most tokens embedded for one step, however long it is and whatever is left to catch up on.
TOKENS_PER_STEP = 176
_ARGUMENT_TOKENS = 18
_THOUGHT_TOKENS = 16
_REPLY_TOKENS = 40
_GOAL_TOKENS = 30
_ANSWER_TOKENS = 30
_STATUS_TOKENS = 24
_CODE_SIGNS = str.maketrans("", "", "{}[]=<>/\\_|*$")
_DIGITS = str.maketrans("", "", "0123456789")
#: What a call of the model costs beyond its tokens.
_TOKENS_PER_TEXT = 4
#: More than this many characters for each token that is kept need not be tokenised.
_CHARS_PER_TOKEN = 5
_EARLIER_STEPS = 3
_CACHED_VECTORS = 1024
_NOT_MEASURED = math.nan


class Semantic(NamedTuple):
    """Closeness is a cosine on the model's own scale: 0 for unrelated texts, 1 for paraphrases."""

    closeness: Unscored = 0.0
    """To the earlier attempt that means the most nearly the same."""
    reworded: Raises = 0.0
    """Closeness beyond what the shared words account for."""
    same_again: Raises = 0.0
    """Closeness to an attempt that gave a similar result."""
    close_tries: Raises = 0.0
    """Recent attempts that are close."""
    stale_tries: Raises = 0.0
    """Recent attempts that are close and gave a similar result."""
    same_answer: Raises = 0.0
    """Closeness of the result to what a close attempt gave, where both are prose."""
    same_answers: Raises = 0.0
    """Recent attempts that are close, and whose results are close."""
    idle_action: Raises = 0.0
    """The tone ``idle``, of the arguments."""
    idle_message: Raises = 0.0
    """The same, of a user message that this step answers."""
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
    if is_prose(step.tried) and sum([each.tools == step.tools for each in window[-4:]]) >= 2:
        return True
    # A short action can be said again in words that share nothing; a long one hardly can.
    again = fruitless and (window[-1].failed or window[-1].empty)
    tried = new.tries >= (1 if new.new_result < 0.8 else 2)
    return new.action_size < 4 and (again or reread or tried)


def is_prose(text: str) -> bool:
    """Whether an excerpt is a sentence or more, and no code or table."""
    words = text.count(" ") + (len(text) // 3 if not text.isascii() else 0)
    signs, digits = (len(text) - len(text.translate(kind)) for kind in (_CODE_SIGNS, _DIGITS))
    return words >= 4 and 14 * signs <= len(text) and 5 * digits <= len(text)


def without_embedding(repeats: Repeats) -> Semantic:
    """The signals of a step that was not embedded. The same text has the same meaning."""
    if not repeats.same_step:
        return Semantic()
    times = min(repeats.same_step, 3)
    return Semantic(1.5, 0.5, 1.5, times, times, 1.5, times)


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
        close, reworded, again = 0.0, 0.0, 0.0
        tries = stale = 0.0
        for at in peers:
            cosine = found.get(digest(window[at].attempt))
            if cosine is None:
                continue
            self.cosines[window[at].number] = min(cosine, 1.0)
            closeness = self._closeness(cosine)
            close = max(close, closeness)
            reworded = max(reworded, closeness - overlaps.action[at])
            again = max(again, closeness * overlaps.result[at])
            if at in overlap:
                tries += ramp(closeness, 0.6, 1.25)
                stale += ramp(closeness, 0.45, 1.1) * ramp(overlaps.result[at], 0.05, 0.5)
        answers = self._answers(step, overlaps)
        tone = None if thought is None else self._model.probes.read(thought)
        return Semantic(
            closeness=close,
            reworded=reworded,
            same_again=again,
            close_tries=tries * (1 - new.listed),
            stale_tries=stale * (1 - new.listed),
            same_answer=max(answers, default=0.0),
            same_answers=sum([ramp(closeness, 0.6, 1.1) for closeness in answers])
            * (1 - new.listed),
            idle_action=self._model.probes.read(own).idle if is_prose(step.attempt) else 0.0,
            idle_message=self._idle_message(),
            on_goal=_NOT_MEASURED if goal is None else self._closeness(float(own @ goal)),
            retry=tone.retry if tone else _NOT_MEASURED,
            idle=tone.idle if tone else _NOT_MEASURED,
        )

    def _answers(self, step: Fingerprint, overlaps: Overlaps) -> list[float]:
        """How close the result is to those of the closest attempts. New words may be no news."""
        window = self._state.window
        near = sorted(
            (cosine, at)
            for at, each in enumerate(window)
            if each.tools == step.tools
            and self._closeness(cosine := self.cosines.get(each.number, 0)) > 0.6
        )
        if not (near and step.calls and is_prose(step.got)) or step.failed or step.empty:
            return []
        found = []
        for _, at in near[: -_EARLIER_STEPS - 1 : -1]:
            if overlaps.result[at] > 0.6:
                found.append(1.5)
            elif (own := self._embed(step.got, _ANSWER_TOKENS, keep=True)) is not None and (
                other := self._embed(window[at].got, _ANSWER_TOKENS, keep=True)
            ) is not None:
                found.append(self._closeness(float(own @ other)))
        return found

    def _idle_message(self) -> float:
        message = self._state.running.message
        if message is None or message.steps > 1 or message.is_output or not message.follows_reply:
            return 0.0
        tone = self.tone(self._state.inputs[-1].as_result.got)
        return tone.idle if tone else 0.0

    def tone(self, result: str) -> Tone | None:
        vector = self._embed(result, _STATUS_TOKENS)
        return None if vector is None else self._model.probes.read(vector)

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
        ids = ends(self._encoder.tokenize(shorten(text, most * _CHARS_PER_TOKEN)), most)
        if not ids or len(ids) + _TOKENS_PER_TEXT > self._tokens:
            return None
        self._tokens -= len(ids) + _TOKENS_PER_TEXT
        vector: Vector = self._model.embed(tuple(ids))
        if keep:
            self._state.add_vector(key, vector)
        return vector
