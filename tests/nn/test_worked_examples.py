"""Small cases whose answers were worked out beforehand, on generated code."""

import numpy as np
import pytest

from convolt import Conv, Dense, Model

FILTERS = [[[1, 0, 1], [-1, 0, 1], [1, 0, -1]], [[0, 1, 0], [1, 0, -1], [0, -1, 1]]]
FOUR = [[0, 2, 1, 2], [-1, 0, 0, 1], [1, 1, 0, 1], [-2, 1, -1, 0]]
THREE = [[1, 2, 1], [-1, 0, -2], [1, -1, 2]]


def test_dense():
    x = [[0, 1, 2, 1, 0], [-1, -2, 0, 2, 1], [0, 1, -2, -1, 2], [1, 2, -1, 0, -2]]
    model = Model([Dense(2)], (5,))
    columns = [[-2, -1, 0, 1, 2], [2, 1, 0, -1, -2]]
    model.set_weights({"dense1.kernel": np.float32(columns).T, "dense1.bias": np.ones(2)})
    assert model(np.float32(x)).tolist() == [[1, 1], [9, -7], [3, -1], [-7, 9]]


@pytest.mark.parametrize(
    ("picture", "padding", "stride", "first", "second"),
    [
        (FOUR, "valid", 1, [[4, 6], [-2, 3]], [[-1, 0], [-2, 0]]),
        (THREE, 1, 2, [[3, -1], [0, 2]], [[-2, 3], [-1, -4]]),
        (
            THREE,
            1,
            1,
            [[3, 2, -1], [4, 1, 2], [0, -1, 2]],
            [[-2, -3, 3], [-2, 5, -2], [-1, -2, -4]],
        ),
    ],
)
def test_convolution(picture, padding, stride, first, second):
    x = np.float32(picture)[None, :, :, None]
    model = Model([Conv(2, 3, padding=padding, stride=stride)], x.shape[1:])
    kernel = np.dstack(FILTERS)[:, :, None].astype(np.float32)
    model.set_weights({"conv1.kernel": kernel, "conv1.bias": np.float32([1, -1])})
    np.testing.assert_allclose(model(x)[0], np.dstack([first, second]), atol=1e-5)
