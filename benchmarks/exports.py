"""Each ready-made model's ONNX file in three runtimes, against the model's own probabilities.

pip install onnxruntime opencv-python-headless openvino
python -m benchmarks.exports
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import openvino

import convolt
from benchmarks.cases import Array
from convolt.zoo import ARCHITECTURES, PRETRAINED

TOLERANCE = 1e-3


def in_opencv(path: str, x: Array) -> Array:
    network = cv2.dnn.readNetFromONNX(path)
    network.setInput(x)
    return network.forward()


def in_openvino(path: str, x: Array) -> Array:
    # Where the processor has bfloat16, OpenVINO takes it unless told otherwise.
    return openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]


def in_onnx_runtime(path: str, x: Array) -> Array:
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


RUNTIMES = {"OpenCV": in_opencv, "OpenVINO": in_openvino, "ONNX Runtime": in_onnx_runtime}


def errors(name: str, path: str) -> list[float]:
    """For each runtime, the largest relative error of a probability, in batches of 1 and 3."""
    model = convolt.pretrained(name) if name in PRETRAINED else convolt.build(name)
    model = model.with_head(10) if model.classes is None else model
    model.export(path)
    x = np.random.default_rng(0).random((3, *model.input_shape), np.float32)
    expected = model.predict_proba(x)
    return [
        np.max([abs(run(path, x[:count]) / expected[:count] - 1).max() for count in (1, 3)])
        for run in RUNTIMES.values()
    ]


if __name__ == "__main__":
    print(f"| model | {' | '.join(RUNTIMES)} |\n" + "| --- " * (1 + len(RUNTIMES)) + "|")
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for name in [*ARCHITECTURES | PRETRAINED, "unet"]:
            found.append(errors(name, str(Path(folder, f"{name}.onnx"))))
            print(f"| `{name}` | {' | '.join(f'{error:.0e}' for error in found[-1])} |", flush=True)
    sys.exit(not np.max(found) < TOLERANCE)
