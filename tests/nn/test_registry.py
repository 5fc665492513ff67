import json
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from convolt import nn


@nn.register_activation
def cube(x):
    return x**3


@dataclass(frozen=True)
class Dense(nn.Layer):
    """A user's layer with the name of a built-in one."""

    offsets: tuple = ()

    def forward(self, x, scope):
        return x + sum(self.offsets)


def layer(name, **settings):
    return {"type": name, "settings": settings}


def nested(depth):
    description = layer("Flatten")
    for _ in range(depth):
        description = layer("Concat", branches=[[description]])
    return description


@pytest.mark.parametrize(
    "component",
    [
        nn.Conv(np.int64(8), [3, 5], padding=(1, 0), activation="ReLU", name="first"),
        nn.Residual([nn.Dense(3), Dense((1, 2.5))], [nn.BatchNorm(activation="cube")]),
        nn.Concat([], [nn.Activation("tanh"), nn.AvgPool(2)], name="join"),
        nn.CrossEntropy(class_weights=np.ones(3)),
        nn.Muon(nn.OneCycle(0.1), lr_multipliers={"conv1": 0.1}, adam_for=["dense1"]),
    ],
    ids=str,
)
def test_components_survive_json_and_pickle(component):
    restored = nn.restore(json.loads(json.dumps(nn.describe(component))), type(component))
    assert {restored, pickle.loads(pickle.dumps(component))} == {component}


def test_an_activation_function_is_described_by_its_name():
    assert nn.describe(nn.Activation(cube)) == nn.describe(nn.Activation("cube"))


def test_whatever_can_be_traced_is_shallow_enough_to_be_restored(network):
    assert len(network([nn.restore(nested(32), nn.Layer)], (2,)).trace.layers) == 33


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (layer("custom.Swirl"), "needs the class 'Swirl'"),
        (layer("Convv"), "Did you mean 'Conv'"),
        (layer("os.system", command="true"), "has no 'os.system'"),
        (layer("Layer"), "has no 'Layer'"),
        (layer("SGD"), "that of a layer"),
        (layer("Dense"), "settings of Dense .* 'units'"),
        (layer("Dense", units=2, colour=1), "'colour'"),
        (layer("Dense", units="2"), "units must be an integer"),
        (layer("Dense", units=2, activation="swirl"), "'swirl'"),
        (layer("Block", layers=[layer("SGD")]), "must be a layer"),
        ({"type": ["Dense"], "settings": {}}, '"type"'),
        (None, "that of a layer"),
        (nested(2000), "nested more than"),
        (layer("Block", layers=[0] * 1_000_001), "more than 1,000,000 values"),
    ],
)
def test_a_wrong_description_is_refused_with_the_cause(description, message):
    with pytest.raises(ValueError, match=message):
        nn.restore(description, nn.Layer)


def test_settings_that_a_file_would_lose_are_refused():
    class Plain(nn.Flatten):
        def __init__(self, factor):
            self.factor = factor

    with pytest.raises(TypeError, match="Plain keeps factor outside its fields"):
        nn.describe(Plain(2))
    with pytest.raises(TypeError, match="a setting must be"):
        nn.describe(Dense(np.ones(2)))
