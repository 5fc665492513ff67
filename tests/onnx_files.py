"""Small ONNX files, written as text, and ONNX Runtime's answers for them."""

import re

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser


def written(path, body, shape="N,3,8,8", opset=18, **constants):
    """A graph from `x` to `y`. A constant that is given as a tuple is random, of that shape."""
    header = f'<ir_version: 9, opset_import: ["" : {opset}]> net (float[{shape}] x) => (float[] y)'
    # A bare number stands for a constant, which the parser does not take as an input.
    for number in set(re.findall(r"(?<=[( ])-?\d+\.\d+(?=[,)])", body)):
        name = "number_" + re.sub(r"\D", "_", number)
        body = re.sub(rf"(?<=[( ]){re.escape(number)}(?=[,)])", name, body)
        constants[name] = np.float32(number)
    model, rng = parser.parse_model(f"{header} {{ {body} }}"), np.random.default_rng(0)
    for name, value in constants.items():
        array = rng.uniform(-1, 1, value).astype("f") if isinstance(value, tuple) else value
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)
    return path


def answers(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]


def classifier(path, shape="N,3,8,8", last="Identity"):
    body = f"""
        a = Conv<pads=[1,1,1,1]>(x, w)  b = BatchNormalization(a, scale, offset, mean, variance)
        c = Relu(b)  d = GlobalAveragePool(c)  e = Flatten(d)
        f = MatMul(e, v)  g = Add(f, bias)  y = {last}(g)
    """
    vectors = dict.fromkeys(["scale", "offset", "mean"], (6,)) | {"variance": np.ones(6, "f")}
    return written(path, body, shape, w=(6, 3, 3, 3), v=(6, 4), bias=(4,), **vectors)
