"""Where a step's time goes. The product has no timing code: its functions are wrapped from here."""

import pkgutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from unittest import mock

import numpy as np

from benchmarks.timing import Table, interleaved, summary, timer
from benchmarks.workload import Workload
from loopfuse import Session, Step

#: A layer's time leaves out that of the layers which it calls.
LAYERS = {
    "chant": ["_detection.pipeline.may_chant", "_detection.pipeline.Pipeline.chant"],
    "fingerprint": ["_detection.pipeline.parse", "_detection.fingerprint.Fingerprint.of"],
    "novelty": ["_detection.novelty.measure"],
    "hash chain": ["_detection.repeats.measure"],
    "counters": ["_detection.counters.measure"],
    "semantic": ["_detection.pipeline.Pipeline._semantic_layer"],
    "tokenizer": ["embedding.encoder.Encoder.tokenize"],
    "model": ["embedding.encoder.Encoder.embed_tokens"],
    "FAISS": ["embedding.index.RollingIndex.search", "embedding.index.RollingIndex.add"],
    "score": ["_detection.pipeline.Pipeline._score"],
    "rules and policy": ["_detection.pipeline.Pipeline.judge"],
    "session": ["session.Session.observe"],
}


def layers(work: Workload) -> dict[str, Table]:
    spent = [0.0] * len(LAYERS)
    inner = [0.0]  # A stack: for each wrapped call under way, the time spent in its callees.

    def wrap(layer: int, function: Callable) -> Callable:
        def wrapped(*arguments, **options):
            inner.append(0.0)
            started = time.thread_time()
            try:
                return function(*arguments, **options)
            finally:
                whole = time.thread_time() - started
                spent[layer] += (whole - inner.pop()) * 1e6
                inner[-1] += whole

        return wrapped

    def by_layer(session: Session, step: Step) -> list[float]:
        spent[:] = [0.0] * len(LAYERS)
        session.observe(step)
        return spent.copy()

    with ExitStack() as patches:
        for layer, names in enumerate(LAYERS.values()):
            for name in (f"loopfuse.{name}" for name in names):
                patches.enter_context(mock.patch(name, wrap(layer, pkgutil.resolve_name(name))))
        times = interleaved(
            lambda: {"all": timer(work.cold_detector(), by_layer)}, work.sample, work.sizes.passes
        )["all"]
    return {
        "layers": {
            name: summary(own[own > 0]) | {"share of time %": 100 * own.sum() / np.sum(times)}
            for name, own in zip(LAYERS, times.T, strict=True)
        }
    }
