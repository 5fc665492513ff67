from dataclasses import dataclass

import numpy as np
import pytest

from convolt import graph
from convolt.nn import BatchNorm, Block, Conv, Dense, Layer, MaxPool, Residual, trace

X = graph.rows("x", (8, 8, 2))
LAYERS = [
    Conv(4, 3),
    Residual([Conv(3, 3, bias=False), BatchNorm()], [Conv(3, 1, bias=False)]),
    MaxPool(2),
    Conv(2, 1, name="conv1"),
    Dense(5, bias=False),
]


def test_weights_come_in_layer_order_under_unique_names():
    assert list(trace(LAYERS, X).weights) == [
        "conv2.kernel",
        "conv2.bias",
        "residual1.conv1.kernel",
        *(f"residual1.batch_norm1.{name}" for name in ("scale", "offset", "mean", "variance")),
        "residual1.conv2.kernel",
        "conv1.kernel",
        "conv1.bias",
        "dense1.kernel",
    ]


def test_values_are_labelled_with_their_layer():
    assert trace(LAYERS, X).layers["residual1.conv2"].output.label == "residual1.conv2"


def test_freezing_reaches_into_a_block_but_not_to_a_longer_name():
    layers = [Block([Dense(2, bias=False)], name="a"), Dense(2, bias=False, name="ab")]
    weights = trace(layers, X, frozen=["a"]).weights
    assert [name for name in weights if weights[name].trainable] == ["ab.kernel"]


def test_initial_weights_depend_on_the_seed_and_the_name():
    _, first, second = trace([Dense(4, bias=False)] * 3, X).weights.values()
    assert first.initial(0).dtype == np.float32
    assert (first.initial(0) == first.initial(0)).all()
    assert (first.initial(0) != first.initial(1)).all()
    assert (first.initial(0) != second.initial(0)).all()


@dataclass(frozen=True)
class Faulty(Layer):
    fault: str

    def forward(self, x, scope):
        if self.fault == "twice":
            return x + scope.weight("w", ()) + scope.weight("w", ())
        return scope.uniform() if self.fault == "random" else graph.reduce_sum(x)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Dense(2, name="a"), Dense(2, name="a")], "two layers are named 'a'"),
        ([Dense(2, name="a.b")], "Dense: name"),
        ([Faulty("twice")], "faulty1.* 'w' is taken"),
        ([Faulty("random")], "faulty1.* for training"),
        ([Faulty("unbatched")], "output of faulty1 must be a batched"),
    ],
)
def test_mistakes_are_named(layers, message):
    with pytest.raises(ValueError, match=message):
        trace(layers, X)


def test_depth_and_size_are_limited_before_anything_is_allocated():
    layer = Dense(2)
    for _ in range(40):
        layer = Block([layer])
    with pytest.raises(ValueError, match="nested more than 32"):
        trace([layer], X)
    with pytest.raises(MemoryError, match=r"output of conv1.* GiB"):
        trace([Conv(10**12, 3)], X)


def test_numpy_functions_in_a_layer_get_advice():
    class Squash(Layer):
        def forward(self, x, scope):
            return np.tanh(x)

    with pytest.raises(TypeError, match=r"squash1: .*convolt\.graph"):
        trace([Squash()], X)
