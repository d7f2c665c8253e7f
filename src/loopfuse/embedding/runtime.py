"""ONNX Runtime, set up to run on the calling thread, without telemetry or log output."""

import os
from pathlib import Path
from typing import Any

# ONNX Runtime reads this on import. The call below comes too late for its first event.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.disable_telemetry_events()

_LEVELS = onnxruntime.GraphOptimizationLevel


def open_session(path: Path) -> Any:
    """Open a network that ``optimise`` has already been through."""
    return _session(path, _LEVELS.ORT_DISABLE_ALL)


def optimise(path: Path, *, fuse: bool) -> None:
    """Fold a network's constants in place. Neither level ties the file to one kind of CPU."""
    _session(path, _LEVELS.ORT_ENABLE_EXTENDED if fuse else _LEVELS.ORT_ENABLE_BASIC, str(path))


def _session(path: Path, level: Any, save_to: str = "") -> Any:
    options = onnxruntime.SessionOptions()
    # With one thread there is no pool: nothing spins, and nothing is lost in a fork.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # Both gain nothing on inputs this small, and have locks that a fork could catch held.
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False
    options.graph_optimization_level = level
    options.optimized_model_filepath = save_to
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        str(path),
        options,
        ["CPUExecutionProvider"],
        # On a CPU the fused operator is far slower than its parts: 30% of the whole model's time.
        disabled_optimizers=["SkipLayerNormFusion"],
    )
