"""From a traced program to one that runs: on a GPU, as one CUDA graph, and kept on disk."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.sharding import Mesh
from jax.stages import Compiled, Lowered

from convolt.storage import cached_code

# By default XLA launches each convolution from the host, and waits there for the loop's condition.
_WHOLE_LOOP_AS_CUDA_GRAPH: dict[str, Any] = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,DYNAMIC_SLICE_FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION,WHILE"
    ),
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}
_WITHOUT_TENSOR_CORES: dict[str, Any] = {
    "xla_gpu_force_conv_nchw": True,  # These kernels take channels first.
    "xla_gpu_enable_triton_gemm": False,  # Trying them doubles the compile, and gains 1 or 2%.
}


def compiled(lowered: Lowered, mesh: Mesh, precision: str) -> Compiled:
    if mesh.devices[0].platform != "gpu":
        return lowered.compile()
    options = _WITHOUT_TENSOR_CORES if precision == "float32" else {}
    if mesh.size == 1:
        # Not every release of XLA has these options, and not every convolution can be recorded.
        with suppress(jax.errors.JaxRuntimeError):
            return recorded(cached(lowered, mesh, options | _WHOLE_LOOP_AS_CUDA_GRAPH))
    return cached(lowered, mesh, options)


def recorded(program: Compiled) -> Compiled:
    """A graph is recorded in the first call. Should that fail, only zeros are lost."""
    # cuDNN cannot start up during a recording, and a program from the cache has not yet needed it.
    pixels = jax.device_put(np.zeros((1, 1, 2, 2), np.float32))
    jax.block_until_ready(jax.lax.conv(pixels, pixels, (1, 1), "SAME"))
    arguments, _ = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), program.args_info)
    jax.block_until_ready(program(*arguments))
    return program


def cached(lowered: Lowered, mesh: Mesh, options: dict[str, Any]) -> Compiled:
    """JAX's own cache is a setting of the whole process, so this uses Convolt's private one."""
    devices = list(mesh.devices)
    key = (
        lowered.as_text(),
        options,
        os.environ.get("XLA_FLAGS"),
        _library_versions(),
        [(x.id, x.device_kind, x.client.platform_version) for x in devices],
    )
    code = cached_code(
        repr(key), lambda: serialize_executable.serialize(lowered.compile(options))[0]
    )
    program: Compiled = serialize_executable.deserialize_and_load(
        code, lowered.in_tree, lowered.out_tree, devices[0].client, devices
    )
    return program


@cache
def _library_versions() -> list[str]:
    installed = (f"{package.name} {package.version}" for package in metadata.distributions())
    return sorted(package for package in installed if package.startswith(("jax", "nvidia")))
