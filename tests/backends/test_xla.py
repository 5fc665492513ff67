"""What is particular to XLA: filled-up batches, dispatches, held tables, precision, sharding."""

import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import jax
import numpy as np
import pytest
from agreement import check

from convolt import graph
from convolt.backends import open_device
from convolt.backends.xla import compiling, feeding, winograd

from reference import ReferenceDevice

RANDOM = np.random.default_rng(0)
PICTURES = RANDOM.normal(size=(40, 7, 6, 2)).astype("float32")
WEIGHTS = {
    "first": RANDOM.normal(size=(3, 3, 2, 4)).astype("float32"),
    "second": RANDOM.normal(size=(2, 2, 2, 2)).astype("float32"),
    "dense": RANDOM.normal(size=(12, 3)).astype("float32"),
}


def training_program():
    """It combines rows in every way: sum, maximum, matrix product and kernel gradient."""
    first, second, dense = (graph.variable(name, x.shape) for name, x in WEIGHTS.items())
    x = graph.conv(graph.rows("x", PICTURES.shape[1:]), first, graph.Window((3, 3)))
    x = x - graph.reduce_mean(x, (0, 1, 2))
    x = graph.conv(x, second, graph.Window((2, 2), padding=((0, 1), (0, 1))), groups=2)
    x = graph.max_pool(x, graph.Window((3, 3), (2, 2), padding=((1, 1), (1, 1))))
    y = graph.matmul(graph.reshape(x, (graph.BATCH, 12)), dense)
    loss = graph.reduce_mean(y * y)
    weights = [first, second, dense]
    steps = zip(weights, graph.gradients(loss, weights), strict=True)
    outputs = {"y": y, "loss": loss, "top": graph.reduce_max(y, 0), "rows": graph.row_numbers()}
    return graph.Program(outputs, {w: w - graph.argument("rate") * g for w, g in steps})


def trained(device, rows, batch=3, hold=False):
    for name, array in WEIGHTS.items():
        device.write(name, array)
    order = np.random.default_rng(1).integers(len(PICTURES), size=rows)
    rates = np.linspace(1e-6, 2e-6, -(-rows // batch))
    executable = device.compile(training_program(), batch)
    with device.holding(PICTURES) if hold else nullcontext():
        results = executable.run({"x": PICTURES}, order, {"rate": rates})
    return results | {name: device.read(name) - array for name, array in WEIGHTS.items()}


def check_against_reference(device, tolerance=1e-3, **settings):
    actual, expected = trained(device, **settings), trained(ReferenceDevice(), **settings)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert actual[name].shape == array.shape
        assert abs(actual[name] - array).max() <= tolerance * abs(array).max(), name


@pytest.mark.parametrize("hold", [False, True])
def test_many_dispatches_and_a_short_last_batch_match_the_reference(hold, monkeypatch):
    monkeypatch.setattr("convolt.backends.xla.feeding._most_steps", lambda *_: 6)
    check_against_reference(open_device("xla"), rows=3 * 21 + 1, hold=hold)


def test_a_held_table_is_sent_once_and_let_go():
    device, table = open_device("xla"), PICTURES.copy()
    executable = device.compile(graph.Program({"x": graph.rows("x", table.shape[1:])}), 4)
    with device.holding(table), device.holding(table):
        assert len(device.held) == 1
    table += 1
    np.testing.assert_array_equal(executable.run({"x": table}, np.arange(5))["x"], table[:5])


def test_a_table_too_large_to_hold_is_streamed(monkeypatch):
    device = open_device("xla")
    monkeypatch.setattr(device, "free_bytes", lambda: PICTURES.nbytes)
    with device.holding(PICTURES):
        assert not device.held


def test_updated_variables_are_donated_and_copies_stay_whole():
    device, total = open_device("xla"), graph.variable("total", (64,))
    start = np.zeros(64, "float32")
    device.write("total", start)
    before = device.variables["total"]
    device.compile(graph.Program({}, {total: total + 1}), 1).run({}, np.arange(3))
    assert before.is_deleted()
    assert device.read("total").tolist() == [3] * 64
    assert not start.any()


def test_a_batch_that_cannot_fit_is_refused_with_one_that_can(monkeypatch):
    device = open_device("xla")
    monkeypatch.setattr(device, "free_bytes", lambda: 2**30)
    with pytest.raises(MemoryError, match="a batch size of about") as refusal:
        device.compile(training_program(), 2**21)
    device.compile(training_program(), int(str(refusal.value).split()[-1]) * 3 // 4)


def test_a_program_from_the_disk_cache_is_not_compiled_again(monkeypatch, tmp_path):
    def as_on_a_gpu(lowered, mesh, precision):
        return compiling.recorded(compiling.cached(lowered, mesh, {}))

    monkeypatch.setenv("CONVOLT_CACHE", str(tmp_path))
    monkeypatch.setattr("convolt.backends.xla.loop.compiled", as_on_a_gpu)
    check_against_reference(open_device("xla"), rows=7)
    monkeypatch.delattr(jax.stages.Lowered, "compile")
    check_against_reference(open_device("xla"), rows=7)


def test_a_5_by_5_convolution_keeps_all_its_digits():
    window = graph.Window((5, 5), padding=((2, 2), (2, 1)))
    shapes = (graph.BATCH, 44, 44, 33), (5, 5, 33, 40)
    check(open_device("xla"), lambda x, kernel: graph.conv(x, kernel, window), *shapes)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "channels"),
    [
        ((7, 7), (2, 2), ((3, 3), (3, 3)), 3),
        ((4, 5), (4, 1), ((0, 0), (1, 2)), 1),
        ((3, 4), (2, 3), ((0, 1), (5, 0)), 4),
    ],
)
def test_a_strided_convolution_of_few_channels_is_right_when_folded(
    size, stride, padding, channels
):
    window = graph.Window(size, stride, padding=padding)
    shapes = (graph.BATCH, 15, 18, channels), (*size, channels, 5)
    device = open_device("xla", precision="tf32")
    check(device, lambda x, kernel: graph.conv(x, kernel, window), *shapes, tolerance=3e-3)


@pytest.mark.parametrize("stride", [(1, 1), (2, 2), (3, 2), (4, 3)])
@pytest.mark.parametrize("padding", [((0, 0), (0, 0)), ((2, 1), (1, 0))])
def test_of_equal_maxima_the_first_wins_and_padding_never(stride, padding):
    window = graph.Window((3, 2), stride, padding=padding)

    def pooled(x):
        return graph.max_pool(graph.minimum(x, -0.5) + (x - graph.stop_gradient(x)), window)

    check(open_device("xla"), pooled, (graph.BATCH, 8, 7, 2))


def test_sums_over_large_pictures_are_right_when_taken_in_bands():
    device, shape = open_device("xla", precision="tf32"), (graph.BATCH, 30, 41, 2)
    check(device, lambda x: graph.reduce_sum(x, (1, 2), keepdims=True), shape, count=2)


@pytest.mark.parametrize(
    ("picture", "padding"),
    [((18, 23), ((1, 1), (1, 1))), ((24, 21), ((0, 0), (3, 2))), ((80, 77), ((0, 1), (1, 0)))],
)
def test_winograd_keeps_the_digits_of_float32(picture, padding, monkeypatch):
    monkeypatch.setattr(winograd, "_FEWEST_PRODUCTS_A_TAP", 0)
    window = graph.Window((3, 3), padding=padding)
    x, kernel = graph.rows("x", (*picture, 128)), graph.variable("kernel", (3, 3, 128, 130))
    assert winograd.suits(graph.conv(x, kernel, window), 3)
    convolved = partial(graph.conv, window=window)
    check(open_device("xla"), convolved, x.shape, kernel.shape, count=2, tolerance=2e-5)


def test_bfloat16_is_close_to_float32_but_not_equal():
    rough = trained(open_device("xla", precision="bfloat16"), rows=3)["y"]
    exact = trained(ReferenceDevice(), rows=3)["y"]
    assert 1e-4 < abs(rough - exact).max() / abs(exact).max() < 3e-2


def test_a_shortcut_in_bfloat16_does_not_move_a_comparison():
    def block(x, kernel):
        x = graph.maximum(x, 0.1)  # In bfloat16, 0.1 is rounded up.
        return x + graph.conv(x, kernel, graph.Window((1, 1)))

    device = open_device("xla", precision="bfloat16")
    check(device, block, (graph.BATCH, 4, 4, 8), (1, 1, 8, 8), tolerance=2e-2)


def test_several_devices_share_each_batch():
    flags = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    environment = os.environ | flags | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], env=environment, check=True)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="there is a GPU")
def test_a_missing_gpu_is_an_error():
    with pytest.raises(OSError, match="no GPU"):
        open_device("gpu")


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match=r"bfloat16.*'half'"):
        open_device("xla", precision="half")


if __name__ == "__main__":
    feeding._most_steps = lambda *_: 3
    four = open_device("xla")
    check_against_reference(four, rows=20, batch=6)
    check_against_reference(four, rows=20, batch=6, hold=True)
    assert len(four.variables["first"].devices()) == 4
