"""Every primitive and its gradient, on every backend and target, against the reference."""

from functools import partial

import cases
import numpy as np
import pytest
from agreement import assert_close, check, evaluate, evaluate_strictly, slope_of

from convolt import graph
from convolt.backends import open_device
from convolt.backends.cpu.target import host_targets

from reference import ReferenceDevice

BACKENDS = [*(name for name in host_targets() if "vnni" not in name), "xla"]  # Alike in float32.


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    if request.param != "xla":
        monkeypatch.setenv("CONVOLT_TARGET", request.param)
    return request.param


@pytest.fixture
def device(backend):
    return open_device("xla" if backend == "xla" else "cpu")


@pytest.mark.parametrize("number", range(cases.SEEDS))
@pytest.mark.parametrize("kind", cases.KINDS, ids=lambda kind: kind.__name__)
def test_values_and_gradients(backend, device, kind, number):
    if backend != "xla":
        device.target = cases.varied(device.target, number)
    seed = number * len(BACKENDS) + BACKENDS.index(backend)
    case, batch, count = cases.draw(kind, seed)
    check(device, *case, batch=batch, count=count, seed=seed)


@pytest.mark.parametrize("kind", [cases.conv, cases.winograd, cases.pool], ids=lambda x: x.__name__)
@pytest.mark.parametrize("name", ["cpu", "xla"])
def test_second_derivatives(name, kind):
    (function, *shapes), _, _ = cases.draw(kind, 2)
    check(open_device(name), slope_of(function), *shapes, batch=2, tolerance=3e-4)


@pytest.mark.parametrize("pool", [graph.max_pool, partial(graph.average_pool, count_padding=True)])
@pytest.mark.parametrize(("axes", "sizes"), [(3, (2, 4)), ((), (2, 3)), ((), (6, 2))])
def test_pools_with_different_windows_meet_in_one_gradient(pool, axes, sizes):
    def function(x):
        sources = graph.reduce_sum(x, axes, keepdims=True), x
        windows = (graph.Window((size, size), (size, size)) for size in sizes)
        pooled = map(pool, sources, windows)
        return graph.concat([graph.reshape(y, (graph.BATCH, y.size)) for y in pooled])

    check(open_device("cpu"), function, (graph.BATCH, 12, 12, 4), batch=8)


def test_equality_is_pointwise(device):
    x = graph.rows("x", [4])
    outputs = {"same": x == 0, "other": np.float32(-1) != x, "own": x != x}
    found = evaluate(device, graph.Program(outputs), {"x": np.float32([[0, -1, 2, np.nan]])}, 1)
    assert np.concatenate([*found.values()]).tolist() == [[1, 0, 0, 0], [1, 0, 1, 1], [0, 0, 0, 1]]


def agree(device, program, arrays, batch, tolerance=1e-6):
    expected = evaluate(ReferenceDevice(), program, arrays, batch)
    assert_close(evaluate_strictly(device, program, arrays, batch), expected, tolerance)


def test_exp_and_log_over_their_whole_range(device):
    x = np.float32([*np.linspace(-86, 88.7, 995), -200, 200, -np.inf, np.inf, np.nan])
    y = np.float32([*np.geomspace(1e-37, 3e38, 994), 1, 1.0001, 0, -1, np.inf, np.nan])
    outputs = {"exp": graph.exp(graph.rows("x", [1000])), "log": graph.log(graph.rows("y", [1000]))}
    found = evaluate(device, graph.Program(outputs), {"x": x[None], "y": y[None]}, 1)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found["exp"][0], np.exp(x), 5e-7)
        np.testing.assert_allclose(found["log"][0], np.log(y), 5e-7)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_gather_clamps_its_indices(device, dtype):
    random = np.random.default_rng(0)
    arrays = {
        "x": random.integers(0, 250, (11, 5, 7, 3)).astype(dtype),
        "i": random.integers(-9, 20, (11, 6)).astype(np.int32),
    }
    x, indices = graph.rows("x", (5, 7, 3), dtype), graph.rows("i", [6], "int32")
    picked = graph.gather(graph.gather(x, indices, 1), indices, 2)
    agree(device, graph.Program({"y": graph.cast(picked, "float32")}), arrays, 8)


def test_random_numbers_are_the_same_everywhere(device):
    noise = graph.uniform(graph.fold_in(graph.row_numbers(), 7), (3, 5, 17))
    agree(device, graph.Program({"noise": noise}), {}, 9, tolerance=0)


@pytest.mark.parametrize(
    "window", [graph.Window((1, 1), (2, 2)), graph.Window((2, 3), (2, 1), (2, 1))]
)
def test_pixels_that_a_stride_skips_get_zeros_however_long_the_sums(device, window):
    check(device, *cases.convolution(window, (4, 4), 8, 3000), batch=2)


def test_pooling_has_a_gradient_without_its_result(device):
    x = graph.rows("x", (6, 6, 3))
    (slope,) = graph.gradients(graph.max_pool(x * 2, graph.Window((2, 2), (2, 2))), [x])
    arrays = {"x": np.random.default_rng(0).random((9, 6, 6, 3), np.float32)}
    agree(device, graph.Program({"slope": slope}), arrays, 8)


def test_updates_see_the_old_variables(device):
    a, b, c = (graph.variable(name, (20, 20)) for name in "abc")
    updates = {a: b * graph.argument("rate"), b: a + 1, c: graph.transpose(c, (1, 0)) + a}
    program = graph.Program({"sum": graph.reduce_sum(a)}, updates)
    found = []
    for runner in (device, ReferenceDevice()):
        for seed, name in enumerate("abc"):
            runner.write(name, np.random.default_rng(seed).random((20, 20), np.float32))
        outputs = runner.compile(program, 1).run({}, np.arange(3), {"rate": np.array([2, 3, 5])})
        found.append(outputs | {name: runner.read(name) for name in "abc"})
    assert_close(*found, 1e-5)


def test_packed_weights_follow_their_variable(device):
    weights = graph.variable("w", (5, 100))
    run = device.compile(
        graph.Program({"y": graph.matmul(graph.rows("x", [5]), weights * 2)}), 1
    ).run
    double = device.compile(graph.Program({}, {weights: weights * 2}), 1).run
    tables, first = {"x": np.ones((1, 5), np.float32)}, np.arange(1)
    device.write("w", np.ones((5, 100), np.float32))
    assert (run(tables, first)["y"] == 10).all()
    double({}, first)
    assert (run(tables, first)["y"] == 20).all()
    device.write("w", np.full((5, 100), 3, np.float32))
    assert (run(tables, first)["y"] == 30).all()


@pytest.mark.parametrize(
    ("table", "order", "message"),
    [
        (np.zeros((4, 3), np.float32), [4], "has no row 4"),
        (np.zeros((4, 3), np.float32), [-1], "row numbers"),
        (np.zeros((4, 2), np.float32), [0], "must be float32"),
        (np.zeros((4, 3), ">f4"), [0], "must be float32"),
        (np.zeros((4, 6), np.float32)[:, ::2], [0], "contiguous"),
    ],
)
def test_bad_tables_never_reach_generated_code(table, order, message):
    executable = open_device("cpu").compile(graph.Program({"y": graph.rows("x", [3]) + 1}), 2)
    with pytest.raises(ValueError, match=message):
        executable.run({"x": table}, np.array(order))


def test_a_sum_over_the_batch_of_what_is_the_same_for_all_samples(device):
    counted = graph.reduce_sum(graph.broadcast(graph.constant([1, 2]), (graph.BATCH, 2)), 0)
    found = device.compile(graph.Program({"sum": counted}), 9).run({}, np.arange(13))
    assert found["sum"].tolist() == [[9, 18], [4, 8]]
