"""From a traced program to one that runs, as one CUDA graph where that can be had."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.stages import Compiled, Lowered

# By default XLA launches each convolution from the host, and waits there for the loop's condition.
_WHOLE_LOOP_AS_CUDA_GRAPH: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,DYNAMIC_SLICE_FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION,WHILE"
    ),
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}


def compiled(lowered: Lowered, mesh: Mesh, precision: str) -> Compiled:
    if mesh.size == 1 and mesh.devices[0].platform == "gpu":
        # Without tensor cores, cuDNN's kernels take channels first, and would transpose each time.
        layout = {"xla_gpu_force_conv_nchw": precision == "float32"}
        # Not every release of XLA has these options, and not every convolution can be recorded.
        with suppress(jax.errors.JaxRuntimeError):
            return _recorded(lowered.compile(_WHOLE_LOOP_AS_CUDA_GRAPH | layout))
    return lowered.compile()


def _recorded(program: Compiled) -> Compiled:
    """A graph is recorded in the first call. Should that fail, only zeros are lost."""
    arguments, _ = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), program.args_info)
    jax.block_until_ready(program(*arguments))
    return program
