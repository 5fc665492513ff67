"""Products in pairs, on any processor, whether or not they would gain there."""

from dataclasses import replace

import cases
import numpy as np
import pytest
from agreement import check, evaluate

from convolt import graph
from convolt.backends import open_device
from convolt.backends.cpu import compiler, cost
from convolt.graph import Window


@pytest.fixture
def device(eagerly):
    device = open_device("cpu")
    device.target = replace(device.target, pairs=True)
    return device


@pytest.mark.parametrize("seed", range(cases.SEEDS))
@pytest.mark.parametrize("kind", [cases.conv, cases.matmul])
def test_any_product_and_its_gradients(device, kind, seed, monkeypatch):
    monkeypatch.setattr(cost.precision, "may_pair", lambda _: True)
    device.threads = 1 + seed % 3
    case, batch, count = cases.draw(kind, seed)
    check(device, *case, batch=batch, count=count, seed=seed)


@pytest.mark.parametrize(
    "window", [Window((3, 3)), Window((3, 3), dilation=(1, 2)), Window((5, 1))]
)
def test_the_taps_of_one_channel_need_not_be_neighbours(device, window):
    check(device, *cases.convolution(window, (9, 9), 1, 24))


@pytest.mark.parametrize("depth", [2, 47, 256])
def test_pixels_and_filters_of_any_size_keep_their_digits(device, depth):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 5, 4, depth)).clip(0) * 10.0 ** random.integers(-20, 20, (5, 4, 1))
    w = random.normal(size=(1, 1, depth, 40)) * 10.0 ** random.integers(-9, 9, 40)
    x[0, 0], w[..., 0] = 0, 0
    y = graph.conv(graph.rows("x", x.shape[1:]), graph.variable("w", w.shape), Window((1, 1)))
    program = graph.Program({"y": y})
    launches = compiler.schedule(program, 2, device.target).launches
    assert any("pairs" in str(b) for x in launches for c in x.calls for b in _blockings(c))

    found = evaluate(device, program, {"x": x.astype("f"), "w": w.astype("f")}, 2)["y"]
    lengths = np.linalg.norm(x, axis=3, keepdims=True) * np.linalg.norm(w, axis=2)
    assert (abs(found - x @ w[0, 0]) <= 1e-6 * lengths).all()


def test_the_columns_of_a_table_are_not_added_to_one_another(device):
    y = graph.matmul(graph.rows("x", (64,)), graph.variable("w", (64, 64)))
    launches = compiler.schedule(graph.Program({"y": y}), 64, device.target).launches
    assert not any(b.dot.paired for x in launches for c in x.calls for b in _blockings(c))


def _blockings(call):
    return getattr(call.kernel, "blockings", ())
