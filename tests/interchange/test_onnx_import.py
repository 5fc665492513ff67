"""Graphs as exporters write them: which layers they become, and that ONNX Runtime agrees."""

import math
import os

import numpy as np
import onnx
import pytest

import convolt
from convolt import graph, nn
from convolt.nn.arranging import Transpose

from onnx_files import answers, written
from reference import ReferenceDevice


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def checked(path, shape=(3, 3, 8, 8), channels_first=True, **options):
    """The model, once its graph has given ONNX Runtime's answers."""
    x = np.random.default_rng(1).normal(size=shape).astype("f")
    model, wanted = convolt.load(path, task="regression", **options), answers(path, x)
    if channels_first:
        x, wanted = (np.moveaxis(y, 1, -1).copy() if y.ndim == 4 else y for y in (x, wanted))
    device = ReferenceDevice()
    device.variables = model.weights
    program = device.compile(graph.Program(model.trace().outputs), len(x))
    found = program.run({"x": x}, np.arange(len(x)))["output"]
    assert found.shape == wanted.shape
    assert abs(found - wanted).max() <= 1e-5 * abs(wanted).max()
    return model


def kinds(model):
    return " ".join(type(layer).__name__ for layer in model.layers)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("s = Sigmoid(a)  y = Mul(s, a)", "silu"),
        ("s = HardSigmoid<alpha=0.16666667>(a)  y = Mul(a, s)", "hard_swish"),
        ("b = Add(a, 3.0)  c = Clip(b, 0.0, 6.0)  y = Div(c, 6.0)", "hard_sigmoid"),
        ("b = Add(a, 3.0)  c = Clip(b, 0.0, 6.0)  d = Mul(a, c)  y = Div(d, 6.0)", "hard_swish"),
        ("y = Clip(a, 0.0, 6.0)", "relu6"),
        ("b = Div(a, 1.4142135) e = Erf(b) f = Add(e, 1.0) g = Mul(a, f) y = Mul(g, 0.5)", "gelu"),
        ("b = Mul(a, 0.7071068) e = Erf(b) f = Add(1.0, e) g = Mul(0.5, a) y = Mul(g, f)", "gelu"),
    ],
)
def test_a_spelled_activation_is_the_convolutions_own(path, spelling, name):
    model = checked(written(path, f"a = Conv(x, w)  {spelling}", w=(4, 3, 3, 3)))
    assert [layer.activation for layer in model.layers] == [name]


@pytest.mark.parametrize(
    "spelling",
    [
        "b = Mul(a, 1.702)  s = Sigmoid(b)  y = Mul(s, a)",
        "s = HardSigmoid(a)  y = Mul(a, s)",
        "b = Add(a, 3.0)  c = Clip(b, 0.0, 5.0)  y = Mul(a, c)",
        "b = Div(a, 1.41)  e = Erf(b)  f = Add(e, 1.0)  y = Mul(a, f)",
        "r = Relu(a)  y = Add(r, a)",
    ],
)
def test_what_only_resembles_one_is_kept_as_it_is(path, spelling):
    model = checked(written(path, f"a = Conv(x, w)  {spelling}", w=(4, 3, 3, 3)))
    assert model.layers[0].activation is None and len(model.layers) > 2


LAYER_NORM = """
    a = Transpose<perm=[0,2,3,1]>(x)  m = ReduceMean<axes=[-1]>(a)  c = Sub(a, m)  p = Pow(c, 2.0)
    v = ReduceMean<axes=[-1]>(p)  e = Add(v, 0.001)  s = Sqrt(e)  n = Div(c, s)  g = Mul(n, three)
    h = Add(g, three)  d = MatMul(h, square)  f = Add(three, d)  y = Transpose<perm=[0,3,1,2]>(f)
"""
GROUP_NORM = """
    a = Conv(x, w)  r = Reshape(a, groups)  n = InstanceNormalization(r, two, two)  s = Shape(a)
    b = Reshape(n, s)  c = Mul(b, four)  d = Add(c, four)  y = Relu(d)
"""
SQUEEZE_EXCITE = """
    a = Conv(x, w)  m = ReduceMean<axes=[2,3]>(a)  b = Conv(m, pixel)  g = Sigmoid(b)
    s = Shape(a)  e = Expand(g, s)  y = Mul(a, e)
"""
FLATTENED = """
    a = Conv(x, w, bias)  s = Shape(a)  n = Gather(s, zero)  u = Unsqueeze<axes=[0]>(n)
    shape = Concat<axis=0>(u, rest)  f = Reshape(a, shape)  y = Gemm<transB=1>(f, wide, two)
"""
PADDED = (
    'p = Pad(x, pads)  a = Conv<strides=[2,2]>(p, w)  y = Resize<mode="nearest">(a, twice, twice)'
)
CONSTANTS = {
    "w": (4, 3, 3, 3),
    "two": (2,),
    "three": (3,),
    "bias": (4,),
    "four": (4, 1, 1),
    "square": (3, 3),
    "pixel": (4, 4, 1, 1),
    "wide": (2, 144),
    "groups": [0, 2, -1],
    "zero": 0,
    "rest": [-1],
    "pads": [0, 0, 0, 1, 0, 0, 2, 1],
    "twice": np.array([1, 1, 2, 2], "f"),
}


@pytest.mark.parametrize("batch", ["N", 3])
@pytest.mark.parametrize(
    ("body", "layers"),
    [
        (LAYER_NORM, "LayerNorm Dense"),
        (LAYER_NORM.replace("n = Div(c, s)", "r = Div(1.0, s)  n = Mul(c, r)"), "LayerNorm Dense"),
        (GROUP_NORM, "Conv GroupNorm"),
        (SQUEEZE_EXCITE, "Conv GlobalAvgPool Dense Reshape Repeat Multiply"),
        (FLATTENED, "ScaledConv Dense"),
        (PADDED, "Conv Upsample"),
    ],
    ids=["layer norm", "by its inverse", "group norm", "squeeze-and-excite", "flattened", "padded"],
)
def test_blocks_become_whole_layers_and_nothing_is_transposed(path, body, layers, batch):
    assert kinds(checked(written(path, body, f"{batch},3,8,8", 12, **CONSTANTS))) == layers


def test_a_channel_shuffle_is_one_move(path):
    body = """
        r = Reshape(x, apart)  t = Transpose<perm=[0,2,1,3,4]>(r)  s = Reshape(t, whole)
        a, b = Split<axis=1, num_outputs=2>(s)  c = Conv(b, w)  y = Concat<axis=1>(a, c)
    """
    sizes = {"apart": [-1, 2, 3, 5, 5], "whole": [-1, 6, 5, 5], "w": (3, 3, 1, 1)}
    model = checked(written(path, body, "N,6,5,5", **sizes), (2, 6, 5, 5), layout="nchw")
    assert sum(isinstance(layer, Transpose) for layer in model.layers) == 1


def test_a_file_that_is_channels_last_needs_no_move_either(path):
    body = """
        s = Mul(x, three)  t = Transpose<perm=[0,3,1,2]>(s)  a = Conv(t, w)
        y = Transpose<perm=[0,2,3,1]>(a)
    """
    model = checked(written(path, body, "N,3,3,3", **CONSTANTS), (2, 3, 3, 3), False)
    assert kinds(model) == "Affine Conv"
    assert model.summary().parameters == 4 * 27  # What prepares the input does not learn.


def test_a_layout_that_nothing_shows_must_be_named(path):
    written(path, "y = Relu(x)", "N,3,4,3")
    with pytest.raises(ValueError, match='layout="nchw"'):
        convolt.load(path)
    assert checked(path, (2, 3, 4, 3), layout="nchw").input_shape == (4, 3, 3)


def test_sizes_that_the_file_leaves_open_must_be_given(path):
    written(path, "a = Conv(x, w)  y = GlobalMaxPool(a)", "N,3,H,W", **CONSTANTS)
    with pytest.raises(ValueError, match=r"\?×\?×3.*input_shape"):
        convolt.load(path)
    assert checked(path, (2, 3, 5, 7), input_shape=(5, 7)).input_shape == (5, 7, 3)


def test_a_branch_that_a_shape_chooses_is_taken(path):
    body = """
        a = Conv(x, w)  m = GlobalAveragePool(a)  s = Shape(m)
        n = Gather(s, last)  c = Equal(n, one)
        y = If(c) <
            then_branch = yes () => (float[] q) { q = Squeeze(m, axes) },
            else_branch = no () => (float[] i) { i = Identity(m) }
        >
    """
    model = checked(written(path, body, last=[3], one=[1], axes=[2, 3], **CONSTANTS))
    assert model.output_shape == (4,)


def test_a_convolution_of_constants_becomes_a_layer(path):
    body = "a = Conv(grid, w)  b = Conv(x, w)  y = Add(a, b)"
    checked(written(path, body, "3,3,8,8", grid=(1, 3, 8, 8), **CONSTANTS))


@pytest.mark.parametrize(
    "body", ["y = Softmax<axis=0>(x)", "y = Add(x, each)", "t = Transpose(x)  y = MatMul(x, t)"]
)
def test_samples_that_are_not_kept_apart_are_refused(path, body):
    with pytest.raises(ValueError, match="samples of a batch"):
        convolt.load(written(path, body, "3,4", each=(3, 4)))


def random_step(rng, shape, old):
    """A node on a tensor of this shape, its constant, and the new shape. Axis 0 stays the batch."""
    axis, sizes = int(rng.integers(1, len(shape))), list(shape)
    length, ones = shape[axis], [1, *(rng.choice([1, size]) for size in shape[1:])]
    match rng.integers(10):
        case 0 | 1:
            order = [0, *(rng.permutation(len(shape) - 1) + 1).tolist()]
            return f"Transpose<perm={order}>({old})", 0, [shape[i] for i in order]
        case 2 | 3:
            rest, sizes = math.prod(shape[1:]), shape[:1]
            for _ in range(rng.integers(4)):
                sizes.append(int(rng.choice([n for n in range(1, rest + 1) if rest % n == 0])))
                rest //= sizes[-1]
            return f"Reshape({old}, #)", [-1, *sizes[1:], rest], [*sizes, rest]
        case 4:
            return f"{rng.choice(['Add', 'Mul', 'Max'])}({old}, #)", tuple(ones), shape
        case 5:
            sizes[axis] = 3
            return f"Gather<axis={axis}>({old}, #)", rng.integers(-length, length, 3), sizes
        case 6:
            sizes[axis] *= 2
            return f"Concat<axis={axis}>({old}, {old})", 0, sizes
        case 7:
            sizes[axis] = 1
            return f"{rng.choice(['ReduceMean', 'ReduceMax'])}({old}, #)", [axis], sizes
        case 8:
            sizes = [shape[0], *(size if size > 1 else 2 for size in shape[1:])]
            return f"Expand({old}, #)", [1, *sizes[1:]], sizes
    return f"MatMul({old}, #)", (shape[-1], 4), [*shape[:-1], 4]


@pytest.mark.parametrize("seed", range(int(os.environ.get("CONVOLT_IMPORTS", 100))))
def test_random_views(path, seed):
    rng, shape, lines, constants = np.random.default_rng(seed), [2, 4, 6, 3], [], {}
    earlier = {tuple(shape): "x"}
    for number in range(10):
        node, constants[f"c{number}"], shape = random_step(rng, shape, earlier[tuple(shape)])
        lines.append(f"a{number} = {node.replace('#', f'c{number}')}")
        other = earlier.get(tuple(shape))
        joined = f"Sub(a{number}, s{number})" if other else f"Tanh(a{number})"
        lines += [f"s{number} = Sigmoid({other})"] * bool(other) + [f"b{number} = {joined}"]
        earlier[tuple(shape)] = f"b{number}"
    body = " ".join([*lines, "y = Flatten(b9)"])
    written(path, body, f"{rng.choice(['N', '2'])},4,6,3", **constants)
    checked(path, (2, 4, 6, 3), layout="nchw")


def test_layers_are_named_as_they_were_before_the_export(path):
    model = onnx.load(written(path, "a = Conv(x, w) b = Conv(a, v) c = Conv(b, u) y = Conv(c, u)"))
    weights = "stem.0.weight", "onnx::Conv_7", "net/block_1/convolution/ReadVariableOp:0"
    for node, name in zip(model.graph.node, [*weights, weights[-1]], strict=True):
        node.input[1] = name
    for name in weights:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.ones((3, 3, 1, 1), "f"), name)
        )
    model.graph.node[1].name = "/layer1/layer1.0/conv1/Conv"
    onnx.save(model, path)
    names = [node.name for node in convolt.load(path).architecture.nodes]
    assert names == ["stem_0", "layer1_0_conv1", "block_1", "block_1_1"]


def test_a_folded_filter_learns_at_the_same_pace_whatever_its_size(path):
    kernel = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype("f")
    kernel *= np.float32([100, 10, 1, 0])[:, None, None, None]
    body = "a = Conv(x, w, bias)  y = Conv(a, pixel, bias)"
    model = checked(written(path, body, **CONSTANTS | {"w": kernel}))
    assert kinds(model) == "ScaledConv Conv"  # The head stays plain, so that it can be replaced.
    sizes = model.weights["conv1.kernel"].std(axis=(0, 1, 2))
    assert sizes[:3].max() < 2 * sizes[:3].min() and model.weights["conv1.gain"].all()


def test_every_kind_of_layer_trains_is_saved_and_is_exported(path, tmp_path):
    body = """
        p = Pad<mode="reflect">(x, pads)  a = Conv(p, w)  e = Erf(a)  l = PRelu(e, four)
        q = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(l)  r = Reshape(q, tokens)
        t = Transpose<perm=[0,2,1]>(r)  j = Concat<axis=1>(t, token)  k = Pad(j, after)
        m = MatMul(k, r)  s = Softmax(m)  n = ReduceL2(s, one)  y = Flatten(n)
    """
    own = {"tokens": [1, 4, -1], "token": (1, 1, 4), "after": [0, 0, 0, 0, 1, 0], "one": [1]}
    model = checked(written(path, body, "1,3,8,8", **CONSTANTS | own), (1, 3, 8, 8))
    x, before = np.random.default_rng(0).normal(size=(4, 8, 8, 3)).astype("f"), model.weights
    model.fit(x, np.zeros((4, *model.output_shape)), optimizer=nn.SGD(0.1))
    changed = [name for name, array in model.weights.items() if (array != before[name]).any()]
    assert changed == ["conv1.kernel", "parameter1.value", "parameter2.value"]
    model.save(tmp_path / "model.safetensors")
    convolt.load(tmp_path / "model.safetensors").export(path)
    np.testing.assert_allclose(answers(path, x), model(x), rtol=1e-4)


@pytest.mark.parametrize(
    ("size", "pads"),
    [((3, 2, 1), "1,0,0,1,1,0"), ((1, 3, 3), "0,1,2,0,1,0"), ((2, 1, 3), "0,0,1,0,0,1")],
)
def test_a_flat_kernel_in_a_volume_is_a_convolution(path, size, pads):
    body = f"a = Reshape(x, volume)  b = Conv<pads=[{pads}]>(a, w)  y = Flatten(b)"
    written(path, body, "N,120", volume=[-1, 2, 3, 4, 5], w=(3, 2, *size))
    x = np.random.default_rng(0).random((2, 120), "f")
    np.testing.assert_allclose(convolt.load(path)(x), answers(path, x), atol=1e-5)
