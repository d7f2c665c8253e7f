"""Other detectors, at their defaults. Building the input is timed for no detector."""

import dataclasses
import itertools
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.timing import Timer, timed
from benchmarks.workload import WINDOW, goal_of
from loopfuse import Step, ToolCall
from loopfuse._values import as_text
from loopfuse.embedding.manifest import find_folder, read_manifest
from loopfuse.transcripts import Run


def installed(*modules: str) -> bool:
    return all(map(find_spec, modules))


def unwedge() -> Timer[Run]:
    """Its code-only tier, through its own message reader."""
    from unwedge import Guard, GuardConfig
    from unwedge.adapters.messages import session_turns

    def play(run: Run) -> list[float]:
        guard = Guard(goal_of(run), provider=None, config=GuardConfig(shadow=False))
        numbers = itertools.count(1)

        def judge(messages: list[dict]) -> None:
            for turn in session_turns(messages, "tool_calls"):
                guard.on_turn(dataclasses.replace(turn, index=next(numbers)))

        def time_call(step: Step, call: ToolCall) -> float:
            asked = {"id": "call", "function": {"name": call.name, "arguments": _arguments(call)}}
            reply = {"role": "assistant", "content": step.text, "tool_calls": [asked]}
            answer = {"role": "tool", "tool_call_id": "call", "content": _result(call)}
            return timed(judge, [reply, answer])

        return [sum(time_call(step, call) for call in step.calls) for step in run.steps]

    return play


def nudgeops() -> Timer[Run]:
    """Its universal guard, through its own message reader."""
    from langchain_core.messages import AIMessage, ToolMessage
    from nudgeops import UniversalGuard
    from nudgeops.integrations.extractors import extract_step_from_state

    model = _MiniLM()

    def judge(guard: UniversalGuard, state: dict, speaker: str | None) -> None:
        record = extract_step_from_state(state, model, speaker)
        if not record["thought_embedding"]:
            raise RuntimeError("nudgeops went on without an embedding")
        guard.on_step(record)

    def time_call(guard: UniversalGuard, step: Step, call: ToolCall) -> float:
        asked = {"id": "call", "name": call.name, "args": _arguments(call)}
        reply = AIMessage(step.text, tool_calls=[asked])
        answer = ToolMessage(_result(call), tool_call_id="call")
        return timed(judge, guard, {"messages": [reply, answer]}, step.speaker)

    def play(run: Run) -> list[float]:
        guard = UniversalGuard()
        return [sum(time_call(guard, step, call) for call in step.calls) for step in run.steps]

    return play


def whole_step() -> tuple[str, Timer[Step]]:
    """The baseline: sentence-transformers with our default model on a whole step, then FAISS.

    The CPU decides whether float32 or bfloat16 is faster. Returns the faster type and its timer.
    """
    import faiss
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)
    manifest = read_manifest(find_folder(None))
    load = partial(SentenceTransformer, manifest.source, revision=manifest.revision, device="cpu")
    models = {dtype: load(model_kwargs={"dtype": dtype}) for dtype in ("float32", "bfloat16")}
    index = faiss.IndexFlatIP(manifest.dimension)

    def judge(model: SentenceTransformer, text: str) -> None:
        vector = model.encode([text], normalize_embeddings=True, show_progress_bar=False)
        index.search(vector, 3)
        index.add(vector)
        if index.ntotal > WINDOW:
            index.remove_ids(np.zeros(1, np.int64))

    def trial(dtype: str) -> float:
        return min(timed(judge, models[dtype], "The file was not found. " * 30) for _ in range(3))

    dtype = min(models, key=trial)

    def play(step: Step) -> list[float]:
        calls = (f"{call.name} {as_text(call.arguments)}\n{_result(call)}" for call in step.calls)
        return [timed(judge, models[dtype], "\n".join([step.text, *calls]))]

    return dtype, play


def _arguments(call: ToolCall) -> dict:
    return call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}


def _result(call: ToolCall) -> str:
    return "" if call.result is None else as_text(call.result)


class _MiniLM:
    """For nudgeops: six layers in ONNX on one thread, where its default model has twelve."""

    def __init__(self) -> None:
        from huggingface_hub import hf_hub_download

        from loopfuse.embedding.runtime import onnxruntime
        from loopfuse.embedding.tokenizer import Tokenizer

        source = "Xenova/all-MiniLM-L6-v2"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._run = onnxruntime.InferenceSession(
            hf_hub_download(source, "onnx/model.onnx"), options
        ).run
        self._tokenize = Tokenizer(hf_hub_download(source, "tokenizer.json"))

    def embed(self, text: str) -> np.ndarray:
        ids = np.array([[101, *self._tokenize(text)[:254], 102]], np.int64)  # [CLS] text [SEP]
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vector = self._run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)
