"""Exported files, run by ONNX Runtime and held to the reference."""

import runpy
from collections import Counter
from pathlib import Path

import cases
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import convolt
from convolt import graph, nn
from convolt.data import PixelFormat, ResizeRule
from convolt.interchange.onnx import to_proto
from convolt.nn.activations import ACTIVATIONS, activate
from convolt.zoo import ARCHITECTURES

from reference import ReferenceDevice

BUILT_IN = [name for name, f in ACTIVATIONS.items() if f.__module__.startswith("convolt.")]


def check(path, program, x, variables=None):
    """Export and compare, at two batch sizes. Gives the count of each operator in the file."""
    device = ReferenceDevice()
    device.variables = variables or {}
    onnx.save(to_proto(program, device.variables), path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    for batch in (x, x[:1]):
        expected = device.compile(program, len(batch)).run({"x": batch}, np.arange(len(batch)))
        for name, actual in zip(expected, session.run(None, {"x": batch}), strict=True):
            wanted = expected[name] if program.outputs[name].batched else expected[name][0]
            assert actual.shape == wanted.shape, name
            assert abs(actual - wanted).max() <= 1e-4 * abs(wanted).max(), name
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def check_layers(path, layers, shape):
    random = np.random.default_rng(0)
    trace = nn.trace(layers, graph.rows("x", shape))
    weights = {name: weight.initial(0) for name, weight in trace.weights.items()}
    for array in weights.values():
        if array.ndim == 1:  # These start as all zeros or all ones, which would hide mistakes.
            array += random.uniform(-0.2, 0.2, array.shape)
    x = random.normal(size=(3, *shape)).astype("float32")
    return check(path, graph.Program({"y": trace.output}), x, weights)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("shape", [(8, 10, 16), (9, 7, 4)])
@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv(5, 3, stride=2),
        nn.Conv(5, (2, 4), stride=(1, 2), bias=False),
        nn.Conv(6, 3, dilation=2, groups=2, padding=(1, 2)),
        nn.Conv(4, 3, groups=4, padding="valid"),
        *(
            pool(size, stride=stride, padding=padding)
            for pool in (nn.MaxPool, nn.AvgPool)
            for size, stride in [(3, 2), ((2, 4), 1)]
            for padding in ("same", "valid", 1)
        ),
        nn.GlobalMaxPool(),
        nn.GlobalAvgPool(),
        nn.Flatten(),
        nn.Dropout(),
        nn.Block([nn.Dense(7), nn.BatchNorm()]),
        nn.BatchNorm(activation="relu"),
        nn.Residual([nn.Conv(3, 3, stride=2)], [nn.Conv(3, 1, stride=2)], activation="relu"),
        nn.Concat([], [nn.Conv(3, 3)], [nn.MaxPool(3, stride=1, padding="same")]),
        nn.SqueezeExcite(),
        nn.Conv(3, 3, padding=((0, 1), (2, 0))),
        nn.ConvTranspose(5, 3, stride=2),
        nn.ConvTranspose(6, (2, 3), stride=(3, 2), padding=1, output_padding=1, groups=2),
        nn.ConvTranspose(2, 1, stride=2),
        nn.Upsample(),
        nn.Upsample((3, 2), "bilinear"),
        nn.Upsample(2, "bicubic"),
        nn.LayerNorm(),
        nn.GroupNorm(2, activation="relu"),
        nn.Attention(2),
        nn.Dense(3, flatten=False),
    ],
    ids=str,
)
def test_each_layer_matches_first_in_a_network_and_after_a_convolution(layer, shape, path):
    check_layers(path, [layer], shape)
    check_layers(path, [nn.Conv(shape[2], 1), layer], shape)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture_matches_with_no_transposes_in_its_body(name, path):
    operators = check_layers(path, ARCHITECTURES[name].layers(10), (32, 32, 3))
    assert operators["Transpose"] <= 2  # The second is for flattening.
    assert operators["Reshape"] == 1
    assert not {"Sqrt", "Exp", "Max", "Sub"} & set(operators)


@pytest.mark.parametrize("name", BUILT_IN)
def test_activations_match_and_become_their_own_operators(name, path):
    x = np.linspace(-8, 8, 300, dtype="float32").reshape(3, 100)
    operators = check(path, graph.Program({"y": activate(name, graph.rows("x", (100,)))}), x)
    assert name == "softplus" or not {"Exp", "Max", "Min", "Where"} & set(operators)


def test_a_gate_is_not_written_in_the_form_that_opencv_takes_for_hard_swish(path):
    layers = [nn.Conv(8, 1, activation="hard_swish"), nn.SqueezeExcite(gate="hard_sigmoid")]
    check_layers(path, layers, (4, 4, 3))
    nodes = onnx.load(path).graph.node
    sources = {x.output[0]: x.input[0] for x in nodes if x.op_type == "HardSigmoid"}
    products = [x.input for x in nodes if x.op_type == "Mul" and x.input[1] in sources]
    assert len(sources) == 2
    assert [a == sources[b] for a, b in products] == [True]


@pytest.mark.parametrize("pooled", [False, True])
def test_a_composite_becomes_its_operator_or_else_its_arithmetic(pooled, path):
    x = graph.rows("x", (4, 4, 3))
    x = graph.max_pool(x, graph.Window((2, 2))) if pooled else x  # Channels first, or last.
    softmax = graph.exp(x) / graph.reduce_sum(graph.exp(x), -1, keepdims=True)
    outputs = {
        "known": graph.composite("softmax", softmax, x),
        "unknown": graph.composite("softsign", x / (1 + abs(x)), x),
    }
    pictures = np.random.default_rng(0).normal(size=(3, 4, 4, 3)).astype("float32")
    operators = check(path, graph.Program(outputs), pictures)
    assert [operators[name] for name in ("Softmax", "Exp", "Abs")] == [1, 0, 1]


def test_a_function_made_of_an_activation_keeps_its_own_arithmetic(path):
    x = graph.rows("x", (3,))
    outputs = {
        "guarded": graph.log(activate("relu", x) + 1e-8),
        "capped": graph.minimum(activate("relu", x), 5000),
    }
    check(path, graph.Program(outputs), np.array([[-1, 2, 9000]], "float32"))


def test_the_primitives_of_users_own_layers_match(path):
    rows = graph.rows("x", (5, 4, 3))
    x = graph.max_pool(rows, graph.Window((2, 2)))  # What follows is channels first.
    flat = graph.reshape(x, (graph.BATCH, 36))
    picks = graph.cast(graph.narrow(flat, 1, 0, 6) * 4, "int32")
    outputs = {
        "slice": graph.concat([graph.narrow(x, 2, 1, 3), graph.narrow(x, 2, 0, 1)], 2),
        "mixed layouts": x - graph.narrow(graph.narrow(rows, 1, 0, 4), 2, 1, 4),
        "channel sum": x / graph.sqrt(graph.reduce_sum(x * x, 3, keepdims=True)),
        "row maximum": graph.reduce_max(x, 1),
        "own channels": graph.reduce_max(x, (1, 2)) * graph.narrow(flat, 1, 0, 3),
        "batch mean": graph.reduce_mean(x, (0, 1, 2)),
        "transpose": graph.transpose(x, (0, 2, 3, 1)),
        "broadcast": graph.broadcast(graph.constant([1, 2]), (graph.BATCH, 2)),
        "gather": graph.gather(x, picks, 1),
        "gram": graph.matmul(flat, flat, transpose_a=True),
        "where": graph.where(x <= 0.5, graph.floor(x), -abs(x)) + graph.equal(x, x),
        "random": graph.uniform(graph.row_numbers(), (2,)),
    }
    pictures = np.random.default_rng(0).normal(size=(3, 5, 4, 3)).astype("float32")
    check(path, graph.Program(outputs), pictures)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", [cases.stacks, cases.resampling], ids=lambda x: x.__name__)
def test_products_of_stacks_and_resampling_match(kind, seed, path):
    (function, *shapes), _, _ = cases.draw(kind, seed)
    x = np.random.default_rng(seed).normal(size=(3, 10**5)).astype("float32")
    rows = graph.rows("x", x.shape[1:])

    def operand(shape):
        source = rows if graph.BATCH in shape else graph.reduce_sum(rows, 0)
        return graph.reshape(graph.narrow(source, -1, 0, abs(np.prod(shape)).item()), shape)

    check(path, graph.Program({"y": function(*map(operand, shapes))}), x)


def test_a_training_program_is_refused():
    x = graph.rows("x", (4, 4, 1))
    (gradient,) = graph.gradients(graph.max_pool(x, graph.Window((2, 2))), [x])
    with pytest.raises(ValueError, match="PoolGradient"):
        to_proto(graph.Program({"gradient": gradient}), {})


@pytest.mark.parametrize("channels", [1, 3])
def test_the_example_goes_from_a_file_to_the_models_own_answer(channels, path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/predict_with_onnx.py"))
    random = np.random.default_rng(0)
    pictures = [path.with_name("transparent.png"), path.with_name("deep.png")]
    Image.fromarray(random.integers(256, size=(31, 20, 4), dtype="uint8")).save(pictures[0])
    Image.fromarray(random.integers(4096, size=(9, 40), dtype="uint16")).save(pictures[1])
    model = convolt.Model([nn.Dense(3)], (8, 12, channels), classes=["a", "b", "猫"])
    rules = [ResizeRule(), ResizeRule("pad"), ResizeRule("crop", "bicubic", 0.9)]
    for rule, white in zip(rules, [65535, 4095, 65535], strict=True):
        model.resize, model.pixels = rule, PixelFormat("deep", white, dimmest=0)
        model.export(path)
        for picture in pictures:
            label, probability = example["predict"](onnxruntime.InferenceSession(path), picture)
            assert label == model.predict(picture)[0]
            assert probability == pytest.approx(model.predict_proba(picture).max(), abs=1e-4)
