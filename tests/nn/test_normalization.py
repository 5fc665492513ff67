import numpy as np
import pytest

from convolt import nn


@pytest.mark.parametrize(
    ("layer", "groups", "axes"), [(nn.LayerNorm(), 1, -1), (nn.GroupNorm(3), 3, (1, 2, 4))]
)
def test_each_sample_is_standardised(layer, groups, axes, network, rng):
    x = rng.normal(100, 2, (2, 4, 5, groups, 12 // groups))
    expected = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    found = network([layer], (4, 5, 12))(x.reshape(2, 4, 5, 12))
    np.testing.assert_allclose(found.reshape(x.shape), expected, atol=1e-4)
