"""Small cases whose answers are those of PyTorch."""

import numpy as np
import pytest

from convolt import graph, nn


@pytest.mark.parametrize(
    ("size", "settings", "expected"),
    [
        (5, {"method": "nearest"}, [0, 0, 4, 4, 16]),
        (6, {"method": "bilinear"}, [0, 1, 3, 7, 13, 16]),
        (5, {"method": "bilinear", "align_corners": True}, [0, 2, 4, 10, 16]),
        (2, {"method": "bicubic"}, [0.484375, 13.421875]),
    ],
)
def test_resizing(size, settings, expected, run):
    resized = graph.resize(graph.rows("x", (1, 3, 1)), (1, size), **settings)
    (found,) = run([resized], x=np.reshape([0.0, 4, 16], (1, 1, 3, 1)))
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"padding": "valid"}, [1, 2, 13, 20, 30]),
        ({"padding": "same"}, [1, 2, 13, 20]),
        ({"padding": (0, 1), "output_padding": (0, 1)}, [2, 13, 20, 30]),
    ],
)
def test_each_pixel_of_a_transposed_convolution_adds_its_kernel(settings, expected, network):
    net = network([nn.ConvTranspose(1, (1, 3), stride=(1, 2), **settings)], (1, 2, 1))
    net.variables["conv_transpose1.kernel"] = np.reshape([1.0, 2, 3], (1, 3, 1, 1))
    assert net(np.reshape([1.0, 10], (1, 1, 2, 1))).ravel().tolist() == expected


@pytest.mark.parametrize(("size", "stride", "groups"), [(2, 2, 1), (4, 2, 4), (3, 1, 1)])
def test_a_new_transposed_convolution_keeps_the_variance(size, stride, groups, network, rng):
    net = network([nn.ConvTranspose(16, size, stride=stride, groups=groups)], (20, 20, 64))
    assert net(rng.normal(size=(2, 20, 20, 64))).var() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("indices", "weights", "message"),
    [([0, 3], None, "cannot take 0 to 3"), ([0.5], None, "integers"), ([0], [1, 2], "a weight")],
)
def test_no_wrong_index_reaches_generated_code(indices, weights, message):
    with pytest.raises(graph.GraphError, match=message):
        graph.resample(graph.rows("x", [3]), 1, indices, weights)
