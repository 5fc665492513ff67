"""ONNX Runtime and OpenVINO, on Convolt's export of the network or on PyTorch's."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np

from benchmarks.cases import Array, Case
from benchmarks.peers import Library
from convolt.storage import replacing


def _export(case: Case, path: Path, by_pytorch: bool) -> None:
    if not by_pytorch:
        case.model().export(path)
        return
    # Several peers run the same file, and PyTorch takes long to make it.
    name = f"convolt-{case.name}-{case.batch}-torch-{metadata.version('torch')}.onnx"
    if not (kept := Path(tempfile.gettempdir(), name)).exists():
        import torch

        from benchmarks.peers.pytorch import network

        example = torch.zeros(case.batch, *case.input_shape).movedim(-1, 1).contiguous()
        with replacing(kept) as new:
            torch.onnx.export(network(case).eval(), (example,), new, dynamo=False)
    shutil.copyfile(kept, path)


class _Runtime(Library):
    def predictor(self, x: Array) -> Callable[[], Array]:
        x = x / np.float32(255) if self.settings.pixels else x
        # The exporter gets a process of its own, so that its memory is not counted.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as exporter:
            path = Path(folder, "model.onnx")
            exporter.submit(_export, self.case, path, bool(self.variant)).result()
            return self.open(path, np.moveaxis(x, -1, 1).copy() if self.variant else x)

    def open(self, path: Path, x: Array) -> Callable[[], Array]:
        """A function that runs the file on `x`. For int8, `x` also calibrates it."""
        raise NotImplementedError


class OnnxRuntime(_Runtime):
    def open(self, path: Path, x: Array) -> Callable[[], Array]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: x}
        if self.settings.precision == "int8":
            from onnxruntime import quantization

            class Calibration(quantization.CalibrationDataReader):
                feeds = iter([feed])

                def get_next(self) -> dict[str, Array] | None:
                    return next(self.feeds, None)

            unsigned = quantization.QuantType.QUInt8
            quantization.quant_pre_process(path, path)
            quantization.quantize_static(
                path,
                path,
                Calibration(),
                quantization.QuantFormat.QOperator,
                activation_type=unsigned,
            )
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda: session.run(None, feed)[0]


class OpenVino(_Runtime):
    def open(self, path: Path, x: Array) -> Callable[[], Array]:
        import openvino

        core = openvino.Core()
        model = core.read_model(path)
        model.reshape(list(x.shape))
        if self.settings.precision == "int8":
            import nncf

            model = nncf.quantize(model, nncf.Dataset([x]), subset_size=1)
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self.settings.threads,
            "INFERENCE_PRECISION_HINT": "bf16" if self.settings.precision == "bfloat16" else "f32",
        }
        request = core.compile_model(model, "CPU", options).create_infer_request()
        return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]
