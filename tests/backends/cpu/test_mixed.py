"""Mixed precision: 16-bit integer products, and activations stored as bfloat16."""

from dataclasses import replace

import cases
import numpy as np
import pytest
from agreement import evaluate, evaluate_strictly, with_gradients

from convolt import SGD, DivergenceError, Model, graph, nn
from convolt.backends import open_device
from convolt.backends.cpu import compiler, linker
from convolt.backends.cpu.target import INSTRUCTION_SETS, Target, host_targets
from convolt.graph import BATCH, Window

from reference import ReferenceDevice

MIXED = [replace(x, mixed=True) for x in host_targets().values() if x.int16_dot]
needs_dot = pytest.mark.skipif(not MIXED, reason="this processor has no integer dot product")


@pytest.fixture(params=MIXED, ids=lambda target: target.name)
def device(request):
    device = open_device("cpu", precision="mixed")
    device.target = request.param
    return device


def as_bfloat16(array):
    bits = np.asarray(array, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def calls(program, batch, target):
    return [
        x for launch in compiler.schedule(program, batch, target).launches for x in launch.calls
    ]


def integer_products(program, batch, target):
    kernels = (call.kernel for call in calls(program, batch, target))
    return sum(x.integers for kernel in kernels for x in getattr(kernel, "blockings", ()))


def square(side, size, stride, inputs, outputs):
    window = Window.over((side, side), (size, size), (stride, stride), (1, 1), "same")
    return cases.convolution(window, (side, side), inputs, outputs)


@pytest.mark.parametrize("number", range(cases.SEEDS // 2))
@pytest.mark.parametrize(
    "kind", [cases.conv, cases.depthwise, cases.winograd, cases.matmul, cases.stacks]
)
@pytest.mark.usefixtures("eagerly")
def test_any_product_and_its_gradients(device, kind, number):
    seed = number * len(MIXED) + MIXED.index(device.target)
    device.target = cases.varied(device.target, seed + number)
    device.threads = 1 + seed % 3
    (function, *shapes), batch, count = cases.draw(kind, seed)
    program, arrays = with_gradients(function, shapes, seed, count)
    expected = evaluate(ReferenceDevice(), program, arrays, batch)
    for name, found in evaluate_strictly(device, program, arrays, batch).items():
        assert error(found, expected[name]) < 4e-3, name


@pytest.mark.parametrize(
    ("case", "batch"),
    [
        (square(14, 1, 1, 81, 184), 9),
        (square(14, 1, 2, 128, 136), 3),
        (square(28, 3, 1, 64, 64), 8),
        (square(7, 3, 1, 256, 200), 8),
        (square(6, 3, 2, 130, 200), 16),
        ((graph.matmul, (BATCH, 3000), (3000, 301)), 130),
    ],
)
def test_results_and_gradients_are_nearer_to_float64_than_autocast(device, case, batch):
    """Autocast rounds the operands of each product to bfloat16, and its result too."""
    program, arrays = with_gradients(case[0], case[1:], 0, batch)
    assert integer_products(program, batch, device.target) >= 3
    exact = evaluate(ReferenceDevice(), program, arrays, batch)
    rounded = {name: as_bfloat16(array) for name, array in arrays.items()}
    autocast = evaluate(ReferenceDevice(), program, rounded, batch)
    for name, found in evaluate(device, program, arrays, batch).items():
        assert error(found, exact[name]) < error(as_bfloat16(autocast[name]), exact[name]), name


def dense(device, x, weights):
    program = graph.Program(
        {"y": graph.matmul(graph.rows("x", x.shape[1:]), graph.variable("w", weights.shape))}
    )
    assert integer_products(program, len(x), device.target)
    return evaluate(device, program, {"x": np.float32(x), "w": np.float32(weights)}, len(x))["y"]


def test_vectors_that_point_the_same_way_do_not_overflow(device):
    x = np.vstack([np.ones(4000), -np.ones(4000), np.eye(4000)[7], -np.eye(4000)[8]])
    weights = np.tile(x.T, 16)
    np.testing.assert_allclose(dense(device, x, weights), x @ weights, 1e-3)


def test_each_row_and_column_has_its_own_scale(device):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(24, 200)), random.normal(size=(200, 64))
    down, across = np.geomspace(1e-14, 1e14, 24)[:, None], np.geomspace(1e-12, 1e12, 64)
    found = dense(device, x * down, weights * across)
    np.testing.assert_allclose(found / down / across, x @ weights, 0, 0.02)


@pytest.mark.parametrize("odd", [0, 1e-30, 1e9, 1e30, np.inf, np.nan])
def test_an_odd_row_or_column_spoils_no_other(device, odd):
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(24, 200)), random.normal(size=(200, 64))
    usual = dense(device, x, weights)
    x[3], weights[:, 5] = 0, 0
    x[3, 9] = weights[11, 5] = odd
    found = dense(device, x, weights)
    others = np.ix_(np.arange(24) != 3, np.arange(64) != 5)
    np.testing.assert_array_equal(found[others], usual[others])
    row, column = np.delete(found[3], 5), np.delete(found[:, 5], 3)
    if odd < 1e19:
        np.testing.assert_allclose(row, np.delete(weights[9], 5) * odd, 0, 1e-3 * odd + 1e-20)
        np.testing.assert_allclose(column, np.delete(x[:, 11], 3) * odd, 0, 1e-3 * odd + 1e-20)
    else:
        assert not np.isfinite([*row, *column]).any()


def centred_pictures(ending):
    y = graph.conv(
        x := graph.rows("x", (24, 24, 8)), graph.variable("w", (1, 1, 8, 32)), Window((1, 1))
    )
    y = ending(y - graph.reduce_mean(y, (0, 1, 2)))
    program = graph.Program({"y": y, "slope": graph.gradients(y, [x])[0]})
    random = np.random.default_rng(0)
    shapes = {"x": (8, 24, 24, 8), "w": (1, 1, 8, 32)}
    return program, {name: random.standard_normal(n, np.float32) for name, n in shapes.items()}


def narrow_buffers(program, target):
    return {x for call in calls(program, 8, target) for x in call.buffers if x.dtype == "bfloat16"}


def test_large_activations_are_stored_in_16_bits_and_keep_nan(device):
    device.target = replace(device.target, cache_bytes=2**16)
    program, arrays = centred_pictures(lambda y: y * y)
    assert narrow_buffers(program, device.target)
    assert not narrow_buffers(program, replace(device.target, mixed=False))
    expected = evaluate(ReferenceDevice(), program, arrays, 8)
    for name, found in evaluate_strictly(device, program, arrays, 8).items():
        assert error(found, expected[name]) < 6e-3
    arrays["x"].view(np.uint32)[0, 0, 0, 0] = 0x7FFFFFFF
    assert np.isnan(evaluate(device, program, arrays, 8)["y"]).all()


def test_a_maximum_still_finds_its_place_for_the_gradient(device):
    device.target = replace(device.target, cache_bytes=2**16)
    program, arrays = centred_pictures(lambda y: graph.reduce_max(y * 1.1, (1, 2)))
    expected = evaluate(ReferenceDevice(), program, arrays, 8)["slope"]
    assert error(evaluate(device, program, arrays, 8)["slope"], expected) < 0.01


def test_floats_that_no_product_made_keep_their_digits(device):
    device.target = replace(device.target, cache_bytes=2**13)
    places = graph.floor(graph.exp(graph.rows("x", [4000])))
    program = graph.Program({"y": places + graph.exp(graph.reduce_max(places, 0) * 0)})
    assert not narrow_buffers(program, device.target)


LAYERS = [
    *(nn.Conv(64, 3), nn.BatchNorm(activation="relu"), nn.Conv(64, 3), nn.MaxPool(2)),
    *(nn.Conv(96, 1, activation="relu"), nn.GlobalAvgPool(), nn.Dense(3)),
]


def trained(rate=0.05, **options):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(40, 20, 20, 3)).astype(np.float32), random.integers(3, size=40)
    model = Model(LAYERS, x.shape[1:], **options)
    model.fit(x, y, epochs=2, batch_size=16, optimizer=SGD(rate), progress=False)
    return model(x)


@needs_dot
def test_training_follows_float32_with_the_same_bits_on_any_threads():
    one, three = (trained(precision="mixed", threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    assert 0 < error(one, trained()) < 0.02


def test_divergence_is_caught():
    with pytest.raises(DivergenceError):
        trained(1e12, precision="mixed")


def test_a_target_that_gains_nothing_computes_in_float32(monkeypatch):
    monkeypatch.setenv("CONVOLT_TARGET", "generic")
    assert open_device("cpu", precision="mixed").target == open_device("cpu").target


@pytest.mark.parametrize("instructions", [x for x in INSTRUCTION_SETS if x.int16_dot])
def test_each_integer_dot_compiles_on_any_host(instructions):
    target = Target(
        **vars(instructions), triple="x86_64-linux-gnu", cache_bytes=2**20, cores=4, mixed=True
    )
    function, *shapes = square(14, 1, 1, 96, 96)
    program, _ = with_gradients(function, shapes, 0, 8)
    assert integer_products(program, 8, target) == 3
    assert linker.link(compiler.schedule(program, 8, target)).code


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match="float32 or mixed, not 'bfloat16'"):
        open_device("cpu", precision="bfloat16")
