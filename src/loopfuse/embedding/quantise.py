"""Published weights to int8: the token table as an array, the layers as a fused ONNX network."""

import logging
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
import onnx
from onnx import numpy_helper
from safetensors import safe_open

from loopfuse.embedding.runtime import optimise

_ROWS_AT_ONCE = 8192


def write_table(weights: Path, name: str, path: Path) -> None:
    """One record per token, with a scale of its own. In blocks, as the whole is large in floats."""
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


def write_network(weights: Path, graph: Path, heads: int, path: Path) -> None:
    # These come after ``runtime``, which must be the first to import ONNX Runtime.
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    model = onnx.load(graph)
    tokens, *empty = model.graph.input
    with safe_open(weights, "numpy") as tensors:
        for slot in empty:
            values = tensors.get_tensor(slot.name).astype(np.float32)
            model.graph.initializer.append(numpy_helper.from_array(values, slot.name))
    del model.graph.input[1:]
    onnx.save(model, path)
    optimise(path, fuse=False)

    logging.disable(logging.WARNING)  # Advice on steps that are done here in another way.
    model = onnx.load(path)
    _divide_scores(model.graph)
    width = tokens.type.tensor_type.shape.dim[-1].dim_value
    optimize_model(model, "bert", heads, width, opt_level=0).save_model_to_file(str(path))
    quantize_dynamic(
        path,
        path,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        # Full-range weights saturate on x86 without VNNI, and a build may be copied to any host.
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    optimise(path, fuse=True)


def _divide_scores(graph: onnx.GraphProto) -> None:
    """Turn ``softmax(x * c)`` into ``softmax(x / (1/c))``, the only unmasked form that is fused."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    scores = {node.input[0] for node in graph.node if node.op_type == "Softmax"}
    for node in graph.node:
        if node.op_type == "Mul" and node.output[0] in scores and node.input[1] in constants:
            divisor = np.asarray(1 / numpy_helper.to_array(constants[node.input[1]]))
            node.op_type, node.input[1] = "Div", f"{node.name}/divisor"
            graph.initializer.append(numpy_helper.from_array(divisor, node.input[1]))
