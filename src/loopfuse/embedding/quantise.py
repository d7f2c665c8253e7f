"""Quantise published weights to int8: the token table as an array, the layers as fused ONNX."""

from pathlib import Path
from typing import cast

import ml_dtypes  # noqa: F401  (registers bfloat16 with numpy)
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from safetensors import safe_open

from loopfuse.embedding.manifest import Manifest
from loopfuse.embedding.runtime import open_session, optimise

_ROWS_AT_ONCE = 8192
_PRODUCTS = ("MatMul", "Attention")
#: Below this, smoothing an input costs more in time than it gains in accuracy.
_HARMLESS_SPREAD = 8

_Array = NDArray[np.float32]


def write_table(weights: Path, name: str, path: Path) -> None:
    """Write one int8 row and its scale for each token. Working in blocks bounds the memory."""
    with safe_open(weights, "numpy") as tensors:
        source = tensors.get_slice(name)
        count, width = source.get_shape()
        table = np.empty(count, [("values", "i1", (width,)), ("scale", "<f4", (1,))])
        for start in range(0, count, _ROWS_AT_ONCE):
            block = slice(start, min(start + _ROWS_AT_ONCE, count))
            rows = source[block].astype(np.float32)
            scale = np.abs(rows).max(axis=1, keepdims=True).clip(min=1e-12) / 127
            table["values"][block] = np.rint(rows / scale)
            table["scale"][block] = scale
    np.save(path, table)


def write_network(
    weights: Path, graph: Path, manifest: Manifest, samples: list[list[int]], path: Path
) -> None:
    """``samples`` are the token ids of the texts on which activation ranges are measured."""
    # This comes after ``runtime``, which must be the first to import ONNX Runtime.
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(graph)
    with safe_open(weights, "numpy") as tensors:
        for slot in model.graph.input[1:]:
            values = tensors.get_tensor(slot.name).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(values, slot.name))
        table = tensors.get_slice(manifest.table)
        inputs = [np.stack([table[id : id + 1] for id in ids], axis=1) for ids in samples]
    del model.graph.input[1:]
    onnx.save(model, path)
    optimise(path, fuse=False)

    model = _fuse(onnx.load(path), manifest)
    spreads = _measure_spreads(model, inputs, path)
    worst = sorted(spreads, key=lambda name: -spreads[name].max())
    _smooth(model.graph, {name: spreads[name] for name in worst[manifest.float_layers :]})
    onnx.save(model, path)
    quantize_dynamic(
        path,
        path,
        op_types_to_quantize=list(_PRODUCTS),
        nodes_to_exclude=worst[: manifest.float_layers],
        per_channel=True,
        # Full-range weights saturate on x86 without VNNI, and a build may be copied to any host.
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    optimise(path, fuse=True)


def _fuse(model: onnx.ModelProto, manifest: Manifest) -> onnx.ModelProto:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    # Attention without a mask is recognised only if it divides its scores; torch multiplies.
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    scores = {node.input[0] for node in model.graph.node if node.op_type == "Softmax"}
    for node in model.graph.node:
        if node.op_type == "Mul" and node.output[0] in scores and node.input[1] in constants:
            divisor = np.asarray(1 / numpy_helper.to_array(constants[node.input[1]]))
            node.op_type, node.input[1] = "Div", f"{node.name}/divisor"
            model.graph.initializer.append(numpy_helper.from_array(divisor, node.input[1]))
    options = FusionOptions("bert")
    options.enable_skip_layer_norm = False  # See ``runtime``.
    fused = optimize_model(model, "bert", manifest.heads, manifest.dimension, options, opt_level=0)
    fused.topological_sort()
    return cast(onnx.ModelProto, fused.model)


def _measure_spreads(model: onnx.ModelProto, inputs: list[_Array], path: Path) -> dict[str, _Array]:
    """For each product with a weight: the peak of each input channel, over the median peak."""
    weights = {tensor.name for tensor in model.graph.initializer}
    nodes = [n for n in model.graph.node if n.op_type in _PRODUCTS and n.input[1] in weights]
    watched = sorted({node.input[0] for node in nodes})
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in watched)
    onnx.save(model, path)
    del model.graph.output[1:]
    session = open_session(path)
    peaks: dict[str, _Array] = {}
    for tokens in inputs:
        outputs = session.run(watched, {"tokens": tokens.astype(np.float32)})
        for name, values in zip(watched, outputs, strict=True):
            peak = np.abs(values).reshape(-1, values.shape[-1]).max(axis=0)
            peaks[name] = np.maximum(peaks.get(name, 1e-6), peak)
    return {node.name: peaks[node.input[0]] / np.median(peaks[node.input[0]]) for node in nodes}


def _smooth(graph: onnx.GraphProto, spreads: dict[str, _Array]) -> None:
    """SmoothQuant: scale outlier channels down and their weights up, which keeps each product.

    An activation has one int8 scale for all its channels, so outliers cost the rest precision.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.name in spreads and spreads[node.name].max() > _HARMLESS_SPREAD:
            scale = np.sqrt(spreads[node.name].clip(min=1))
            weight = weights[node.input[1]]
            scaled = numpy_helper.to_array(weight) * scale[:, None]
            weight.CopyFrom(numpy_helper.from_array(scaled, weight.name))
            factor, smooth = f"{node.name}/factor", f"{node.name}/smooth"
            graph.initializer.append(numpy_helper.from_array(1 / scale, factor))
            multiply = onnx.helper.make_node("Mul", [node.input[0], factor], [smooth], smooth)
            node.input[0] = smooth
            graph.node.insert(index, multiply)
