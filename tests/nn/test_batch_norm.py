import numpy as np
import pytest

from convolt import Model
from convolt.nn import SETTLED, BatchNorm

MEAN, VARIANCE = "batch_norm1.mean", "batch_norm1.variance"


def normalised(x):
    axes = tuple(range(x.ndim - 1))
    return (x - x.mean(axes)) / np.sqrt(x.var(axes) + 1e-5)


@pytest.mark.parametrize("shape", [(3,), (5, 4, 3)])
def test_float32_statistics_survive_a_mean_far_above_the_spread(shape, rng):
    x = rng.normal(3000, 1, (8, *shape)).astype(np.float32)
    output = Model([BatchNorm()], shape)(x, training=True)
    np.testing.assert_allclose(output, normalised(x.astype(float)), atol=2e-3)


def test_running_statistics_average_plainly_until_momentum_takes_over(network, rng):
    net = network([BatchNorm(momentum=0.7)], (2, 2, 3), training=True)
    expected = {MEAN: np.nan, VARIANCE: np.nan}
    for update, x in enumerate(rng.normal(5, 2, (6, 4, 2, 2, 3)), 1):
        np.testing.assert_allclose(net(x), normalised(x), atol=1e-6)
        kept = min(0.7, 1 - 1 / update)
        for name, seen in {MEAN: x.mean((0, 1, 2)), VARIANCE: x.var((0, 1, 2))}.items():
            expected[name] = kept * expected[name] + (1 - kept) * seen if kept else seen
            np.testing.assert_allclose(net.variables[name], expected[name], rtol=1e-6)


def test_settled_statistics_move_by_the_momentum_at_once(network):
    net = network([BatchNorm()], (1,), training=True)
    net.variables |= dict.fromkeys(net.trace.counters, SETTLED)
    net([[8.0], [12.0]])
    assert (net.variables[MEAN], net.variables[VARIANCE]) == pytest.approx((1, 1.3))


def test_a_batch_of_one_value_leaves_the_statistics_alone(network):
    net = network([BatchNorm()], (1,), training=True)
    net([[8.0], [12.0]])
    assert net([[100.0]]) == 0
    assert (net.variables[MEAN], net.variables[VARIANCE]) == (10, 4)
    assert net.trace.smallest_batch == 2


@pytest.mark.parametrize("options", [{}, {"training": True, "frozen": ["batch_norm1"]}])
def test_inference_and_frozen_training_use_and_keep_the_stored_statistics(options, network):
    net = network([BatchNorm(eps=1)], (1,), **options)
    net.variables |= dict(zip(net.trace.weights, np.array([[3], [1], [10], [3]]), strict=True))
    assert net([[10.0], [14.0]]).tolist() == [[1], [7]]
    assert not net.trace.updates
