"""ONNX Runtime, on Convolt's export of the network or on PyTorch's."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.cases import Array, Case
from benchmarks.peers import Library
from convolt import Model


def _export(case: Case, path: Path, by_pytorch: bool) -> None:
    if not by_pytorch:
        Model(case.layers, case.input_shape).export(path)
        return
    import torch

    from benchmarks.peers.pytorch import network

    example = torch.zeros(case.batch, *case.input_shape).movedim(-1, 1).contiguous()
    torch.onnx.export(network(case).eval(), (example,), path, dynamo=False)


class OnnxRuntime(Library):
    def predictor(self, x: Array) -> Callable[[], Array]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        # The exporter gets a process of its own, so that its memory is not counted.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as exporter:
            path = Path(folder, "model.onnx")
            exporter.submit(_export, self.case, path, bool(self.variant)).result()
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        x = x / np.float32(255) if self.settings.pixels else x
        feed = {session.get_inputs()[0].name: np.moveaxis(x, -1, 1).copy() if self.variant else x}
        return lambda: session.run(None, feed)[0]
