import math

import numpy as np
import pytest
from agreement import evaluate

from convolt import Model, graph, nn
from convolt.backends import open_device

erf = np.vectorize(math.erf)
DEFINITIONS = {
    "identity": lambda x: x,
    "relu": lambda x: x.clip(0),
    "relu6": lambda x: x.clip(0, 6),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x.clip(max=0))),
    "softplus": lambda x: np.logaddexp(0, x),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "hard_swish": lambda x: x * (x + 3).clip(0, 6) / 6,
    "hard_sigmoid": lambda x: (x + 3).clip(0, 6) / 6,
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_value_and_slope_in_float32_from_tiny_to_huge_inputs(name):
    sizes = np.concatenate([np.linspace(0.01, 9, 200), [1e-6, 20, 88, 90, 1e4, 1e20, 3e38]])
    points = np.concatenate([sizes, -sizes]).astype(np.float32)
    model = Model([nn.Flatten()], points.shape)
    x = graph.rows("x", points.shape)
    y = nn.activate(name, x)
    found = model.run(
        graph.Program({"y": y, "slope": graph.gradients(y, [x])[0]}), {"x": points[None]}
    )

    exact, define = points.astype(float), DEFINITIONS[name]
    nudge = abs(exact) * 1e-5
    slope = (define(exact + nudge) - define(exact - nudge)) / (2 * nudge)
    np.testing.assert_allclose(found["y"][0], define(exact), rtol=2e-6, atol=1e-6)
    np.testing.assert_allclose(found["slope"][0], slope, atol=3e-5)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_second_derivative(name):
    smooth = name in ("sigmoid", "tanh", "softplus", "gelu", "silu")
    points = np.float32([-100, *np.linspace(-7.1, 7.1, 40), 100, *[0] * smooth])
    x = graph.rows("x", points.shape)
    (slope,) = graph.gradients(nn.activate(name, x), [x])
    program = graph.Program({"curvature": graph.gradients(slope, [x])[0]})
    found = evaluate(open_device("cpu"), program, {"x": points[None]}, 1)["curvature"][0]
    below, at, above = (DEFINITIONS[name](points.astype(float) + step) for step in (-1e-3, 0, 1e-3))
    np.testing.assert_allclose(found, (below - 2 * at + above) / 1e-6, atol=5e-5)


def test_tanh_keeps_its_digits_near_zero():
    x = np.float32([[1e-8, -1e-5, 0.003, 0.09]])
    np.testing.assert_allclose(Model([nn.Activation("tanh")], (4,))(x), np.tanh(x), rtol=1e-6)


@pytest.mark.parametrize("name", DEFINITIONS)
def test_nan_is_passed_on_so_that_divergence_shows(name, network):
    assert np.isnan(network([nn.Activation(name)], (1,))([[np.nan]]))


def test_the_function_can_be_given_as_the_name():
    assert nn.Activation(name="ReLU") == nn.Activation("relu")


def test_users_activations_must_be_registered_under_a_free_name():
    def relu(x):
        return x

    with pytest.raises(ValueError, match="register_activation"):
        nn.Dense(3, activation=relu)
    with pytest.raises(ValueError, match="built-in"):
        nn.register_activation(relu)
    with pytest.raises(ValueError, match="needs a name"):
        nn.register_activation(lambda x: x)
