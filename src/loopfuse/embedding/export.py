"""Turns a sentence-transformers model into an entry like those in ``models/``. Needs torch."""

import io
import shutil
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download, model_info
from safetensors import safe_open
from sentence_transformers import SentenceTransformer

from loopfuse.embedding import manifest as files
from loopfuse.embedding.build import convert
from loopfuse.embedding.manifest import Calibration, Manifest
from loopfuse.embedding.reference_texts import OTHER_TEXTS, PARAPHRASES
from loopfuse.errors import ModelError

#: Higher than ``MIN_COSINE``, since the reference texts are few and other CPUs round differently.
_EXPORT_COSINE = 0.985


def export(source: str, parent: Path) -> Path:
    """Write the entry for a Hugging Face repository or a local folder, under ``parent``."""
    revision = licence = None
    needed = (files.WEIGHTS, files.TOKENIZER)
    try:
        if Path(source).is_dir():
            source = str(Path(source).resolve())
            paths = {name: Path(source, name) for name in needed}
        else:
            info = model_info(source)
            revision, licence = info.sha, getattr(info.card_data, "license", None)
            paths = {
                name: Path(hf_hub_download(source, name, revision=revision)) for name in needed
            }
        sha256 = {name: files.digest(path) for name, path in paths.items()}
        model = SentenceTransformer(
            source,
            revision=revision,
            device="cpu",
            model_kwargs={"attn_implementation": "eager", "dtype": torch.float32},
        )
    except Exception as error:  # Three libraries and their HTTP clients raise here.
        raise ModelError(
            f"{source} is not a reachable sentence-transformers model with "
            f"{' and '.join(needed)}: {' '.join(str(error).split())}"
        ) from error

    pooling = _pooling(model)
    transformer = model[0].auto_model
    with safe_open(paths[files.WEIGHTS], "numpy") as tensors:
        names = _published_names(transformer, tensors.keys())
    table = transformer.get_input_embeddings().weight
    prefix, suffix = _special_tokens(model.tokenizer)
    manifest = Manifest(
        name=Path(source).name,
        source=source,
        revision=revision,
        licence=licence,
        sha256=sha256,
        table=next(names[name] for name, p in transformer.named_parameters() if p is table),
        dimension=transformer.config.hidden_size,
        heads=transformer.config.num_attention_heads,
        pooling=pooling,
        max_tokens=model.max_seq_length - len(prefix) - len(suffix),
        prefix=prefix,
        suffix=suffix,
        calibration=_calibrate(model),
        float_layers=0,
    )
    texts = [text for pairs in PARAPHRASES.values() for text, _ in pairs] + OTHER_TEXTS
    vectors = _encode(model, texts).astype(np.float16)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "entry")
        draft.mkdir()
        onnx.save(_trace(transformer, pooling, names), draft / files.GRAPH)
        np.savez_compressed(draft / files.REFERENCE, texts=texts, vectors=vectors)
        for count in (0, 1, 2, 3, 4, 6, 8, 16, 32, 64):
            files.write_manifest(msgspec.structs.replace(manifest, float_layers=count), draft)
            if (cosine := convert(draft, paths, Path(scratch, "built"))) >= _EXPORT_COSINE:
                return shutil.copytree(draft, parent / manifest.name, dirs_exist_ok=True)
    raise ModelError(f"as ONNX, {source} matches itself at a cosine of only {cosine:.3f}")


def _pooling(model: Any) -> Any:
    modules = [type(module).__name__ for module in model]
    if modules not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise ModelError(f"only a transformer with pooling can be exported, not {modules}")
    if (mode := model[1].pooling_mode) not in ("cls", "mean"):
        raise ModelError(f"only cls and mean pooling can be exported, not {mode}")
    return mode


def _published_names(transformer: Any, published: Iterable[str]) -> dict[str, str]:
    """Each weight's name in the file, where it may carry a prefix such as ``bert.``."""
    return {name.removeprefix(f"{transformer.base_model_prefix}."): name for name in published}


def _special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    whole, bare = (tokenizer("a", add_special_tokens=add)["input_ids"] for add in (True, False))
    start = whole.index(bare[0])
    return whole[:start], whole[start + len(bare) :]


def _encode(model: Any, texts: Iterable[str]) -> Any:
    return model.encode(list(texts), prompt="", normalize_embeddings=True)


def _calibrate(model: Any) -> Calibration:
    """Medians within each language, averaged over the languages that the model knows."""
    english = _encode(model, (text for text, _ in PARAPHRASES["en"]))
    medians = []
    for pairs in PARAPHRASES.values():
        first, second = (_encode(model, side) for side in zip(*pairs, strict=True))
        if ((first @ english.T).argmax(axis=1) == np.arange(len(pairs))).all():
            cosines, same = first @ second.T, np.eye(len(pairs), dtype=bool)
            medians.append((np.median(cosines[~same]), np.median(cosines[same])))
    return Calibration(*(round(float(value), 2) for value in np.mean(medians, axis=0)))


class _Embedder(torch.nn.Module):  # type: ignore[misc]
    """From one text's rows of the token table to its unit vector. No padding, so no mask."""

    def __init__(self, transformer: Any, pooling: str) -> None:
        super().__init__()
        self.transformer, self.pooling = transformer, pooling

    def forward(self, tokens: Any) -> Any:
        states = self.transformer(inputs_embeds=tokens).last_hidden_state[0]
        vector = states[0] if self.pooling == "cls" else states.mean(dim=0)
        return vector / (vector * vector).sum().sqrt()


def _trace(transformer: Any, pooling: str, names: dict[str, str]) -> onnx.ModelProto:
    """The graph, with an input in place of each weight, named as in the published file."""
    if pooling == "cls" and transformer.config.model_type in ("bert", "roberta", "xlm-roberta"):
        # Only the first position is read, so the rest can be dropped after the last attention.
        transformer.encoder.layer[-1].attention.output.register_forward_pre_hook(
            lambda _, states: tuple(state[:, :1] for state in states)
        )
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Embedder(transformer, pooling).eval(),
            (torch.zeros(1, 9, transformer.get_input_embeddings().embedding_dim),),
            buffer,
            dynamo=False,
            opset_version=17,
            export_params=False,
            do_constant_folding=False,
            input_names=["tokens"],
            output_names=["vector"],
            dynamic_axes={"tokens": {1: "length"}},
        )
    model = onnx.load_from_string(buffer.getvalue())
    renamed = {f"transformer.{name}": published for name, published in names.items()}
    for slot in model.graph.input[1:]:
        if slot.name not in renamed:
            raise ModelError(f"{files.WEIGHTS} has no weight for {slot.name}")
        slot.name = renamed[slot.name]
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    return model
