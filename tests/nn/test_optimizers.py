import numpy as np
import pytest

from convolt import graph, nn

from reference import ReferenceDevice


def program(optimizer, weights):
    variables = {name: graph.variable(name, np.shape(x)) for name, x in weights.items()}
    return graph.Program({}, optimizer.updates(variables, variables))


def descend(optimizer, weights, steps=1):
    """The weights after some steps on half their sum of squares, whose gradient is themselves."""
    device, step = ReferenceDevice(), program(optimizer, weights)
    for name, leaf in step.variables.items():
        device.write(name, np.asarray(weights.get(name, np.zeros(leaf.shape)), float))
    numbers = np.arange(steps)
    device.compile(step, 1).run({}, numbers, optimizer.arguments(numbers, steps, steps))
    return [device.read(name) for name in weights]


# The expected weights are those of PyTorch 2.14's optimizers, in float64.
@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        (nn.SGD(0.1), [0.59049, -0.0118098]),
        (nn.SGD(0.1, 0.9, weight_decay=0.1), [-0.1035888, 0.002071777]),
        (nn.SGD(0.1, 0.9, nesterov=True), [-0.1045817, 0.002091634]),
        (nn.Adam(0.1, weight_decay=0.1), [0.5079637, -0.04558362]),
        (nn.AdamW(0.1), [0.5040801, -0.04545809]),
        (nn.RMSProp(), [0.6964658, 0.0001342872]),
        (nn.RMSProp(momentum=0.5), [0.4990831, 0.001063743]),
        (nn.AdaGrad(), [0.9678739, -0.001017826]),
        (nn.AdaDelta(), [0.9836314, -0.00723984]),
    ],
    ids=str,
)
def test_five_steps_match_pytorch(optimizer, expected):
    np.testing.assert_allclose(descend(optimizer, {"w": [1, -0.02]}, 5)[0], expected, rtol=1e-5)


def test_clipping_by_the_joint_norm_and_by_value():
    weights = {"a": [3], "b": [-4]}
    np.testing.assert_allclose(descend(nn.SGD(1, clip_norm=1), weights), [[2.4], [-3.2]], 1e-6)
    np.testing.assert_allclose(descend(nn.SGD(1, clip_norm=9), weights), [[0], [0]])
    np.testing.assert_allclose(descend(nn.SGD(1, clip_value=3.5), weights), [[0], [-0.5]])


def test_vectors_can_be_spared_from_decay():
    optimizer = nn.SGD(0.25, weight_decay=1, decay_vectors=False)
    assert [x.item() for x in descend(optimizer, {"kernel": [[1]], "bias": [1]})] == [0.5, 0.75]


def test_the_most_specific_multiplier_counts():
    optimizer = nn.SGD(0.5, lr_multipliers={"a.bias": 0, "a": 0.5})
    assert descend(optimizer, {"a.kernel": 1, "a.bias": 1, "ab.kernel": 1}) == [0.75, 1, 0.5]


@pytest.mark.parametrize("shape", [(3, 3, 4, 5), (4, 30)])
def test_muon_evens_out_the_singular_values_of_a_kernel(shape, rng):
    kernel = rng.normal(size=shape) * np.geomspace(1, 20, shape[-1])
    matrix = kernel.reshape(-1, shape[-1])
    optimizer = nn.Muon(1, weight_decay=0, rms=max(matrix.shape) ** -0.5)
    change = matrix - descend(optimizer, {"kernel": kernel})[0].reshape(matrix.shape)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(left.T @ change @ right.T, 0.92 * np.eye(len(right)), atol=0.3)


def test_muon_leaves_vectors_and_named_layers_to_adamw():
    weights = {"conv.bias": [1, 2], "head.kernel": [[1, 2], [3, 4]]}
    found, expected = descend(nn.Muon(adam_for=["head"]), weights), descend(nn.AdamW(), weights)
    np.testing.assert_array_equal(np.vstack(found), np.vstack(expected))


def test_another_rate_is_the_same_program():
    rates = 0.1, 0.2, nn.Cosine(0.3)
    assert len({program(nn.AdamW(lr), {"w": [1]}).digest for lr in rates}) == 1


def test_a_later_run_goes_on_counting_steps():
    assert nn.Adam().arguments(np.arange(2), 2, 2, earlier=5)["step"].tolist() == [6, 7]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (nn.Constant(3, warmup=0.34), [1, 2, 3, 3, 3, 3]),
        (nn.StepDecay(8, every=1, factor=0.5), [8, 8, 4, 4, 2, 2]),
        (nn.LinearDecay(12, warmup=0.34), [4, 8, 12, 9, 6, 3]),
        (nn.Cosine(4), [4, 2 + 3**0.5, 3, 2, 1, 2 - 3**0.5]),
        (nn.OneCycle(100, warmup=0.34), [28, 76, 100, 50 + 1250**0.5, 50, 50 - 1250**0.5]),
    ],
    ids=str,
)
def test_schedules(schedule, expected):
    np.testing.assert_allclose(nn.SGD(schedule).arguments(np.arange(6), 6, 2)["lr"], expected)
    assert schedule.rates(np.arange(1), 1, 1) == schedule.lr


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.SGD(-1), "SGD: lr .* not -1"),
        (lambda: nn.SGD(lambda step: 1), "SGD: lr .* Schedule"),
        (lambda: nn.SGD(0.1, nesterov=True), "SGD: momentum"),
        (lambda: nn.Adam(betas=(0.9, 1)), "Adam: betas .* not 1"),
        (lambda: nn.Adam(betas=0.9), "Adam: betas must be a pair"),
        (lambda: nn.Adam(nn.Cosine(0.1, warmup=100)), "Cosine: warmup .* not 100"),
        (lambda: nn.SGD(lr_multipliers={"conv": 2}), "Did you mean 'conv1'"),
        (lambda: nn.Muon(adam_for=["head"]), "adam_for names 'head'"),
        (lambda: nn.as_optimizer("adma"), "Did you mean 'adam'"),
        (lambda: nn.as_optimizer(nn.SGD), "such as SGD"),
    ],
)
def test_wrong_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        program(make(), {"conv1.kernel": [1]})
