import numpy as np
import pytest

from convolt.nn import (
    Activation,
    Attention,
    AvgPool,
    BatchNorm,
    Block,
    ClassToken,
    Concat,
    Conv,
    ConvTranspose,
    Dense,
    Dropout,
    Flatten,
    GlobalAvgPool,
    GlobalMaxPool,
    GroupNorm,
    LayerNorm,
    LayerScale,
    MaxPool,
    Patches,
    Residual,
    Scale,
    SqueezeExcite,
    Upsample,
)

PICTURE = (7, 6, 4)
CASES = [
    (Conv(3, 3, stride=2, activation="tanh"), PICTURE, (4, 3, 3)),
    (Conv(6, (2, 3), padding="VALID", dilation=(2, 1), groups=2), PICTURE, (5, 4, 6)),
    (Conv(4, 5, padding=(1, 3), stride=(1, 3), groups=4, bias=False), PICTURE, (5, 3, 4)),
    (Dense(5, activation="gelu"), PICTURE, (5,)),
    (MaxPool(2), PICTURE, (3, 3, 4)),
    (MaxPool(3, stride=2, padding="Same"), PICTURE, (4, 3, 4)),
    (AvgPool((3, 2), stride=1, padding="same"), PICTURE, PICTURE),
    (AvgPool(3, stride=2, padding=1), PICTURE, (4, 3, 4)),
    (GlobalMaxPool(), PICTURE, (4,)),
    (GlobalAvgPool(), PICTURE, (4,)),
    (Flatten(), PICTURE, (168,)),
    (Dropout(0.3), PICTURE, PICTURE),
    (Scale(-0.5), (3,), (3,)),
    (BatchNorm(activation="silu"), PICTURE, PICTURE),
    (BatchNorm(), (1, 1, 4), (1, 1, 4)),
    (BatchNorm(), (5,), (5,)),
    (Residual([Conv(4, 3)], activation="elu"), PICTURE, PICTURE),
    (Residual([Conv(2, 3, stride=2)], [Conv(2, 1, stride=2)]), PICTURE, (4, 3, 2)),
    (Concat([], [Conv(3, 1)], [MaxPool(3, stride=1, padding=1)]), PICTURE, (7, 6, 11)),
    (Block([Dense(4), Activation("softplus")]), (3,), (4,)),
    (SqueezeExcite(3, activation="silu"), PICTURE, PICTURE),
    (Conv(3, 3, padding=((0, 1), (2, 2))), PICTURE, (6, 8, 3)),
    (Dense(5, flatten=False), PICTURE, (7, 6, 5)),
    (ConvTranspose(3, 3, stride=2), PICTURE, (14, 12, 3)),
    (
        ConvTranspose(6, 3, stride=2, padding=1, output_padding=(1, 0), groups=2),
        PICTURE,
        (14, 11, 6),
    ),
    (ConvTranspose(2, 2, padding="valid", dilation=3), PICTURE, (10, 9, 2)),
    (Upsample(), PICTURE, (14, 12, 4)),
    (Upsample((1, 3), "bilinear"), PICTURE, (7, 18, 4)),
    (LayerNorm(activation="gelu"), PICTURE, PICTURE),
    (GroupNorm(2), PICTURE, PICTURE),
    (GroupNorm(2), (6,), (6,)),
    (Attention(2), PICTURE, PICTURE),
    (Patches(4, 2, 3), (4, 8, 3), (9, 4)),
    (Block([LayerScale(0.5), ClassToken()]), (5, 4), (4,)),
]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("layer", "shape", "expected"), CASES, ids=str)
def test_shape_and_gradients(layer, shape, expected, training, network, check_gradients, rng):
    net = network([layer], shape, training=training)
    assert net.trace.output.shape[1:] == expected
    variables = {name: x + rng.uniform(0, 0.1, np.shape(x)) for name, x in net.variables.items()}
    sources = [net.trace.input, *(w.value for w in net.trace.weights.values() if w.trainable)]
    check_gradients(net.trace.output, sources, variables, x=rng.normal(size=(3, *shape)))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (MaxPool(2, padding="same"), [[-1, -3], [-7, -9]]),
        (AvgPool(2, padding="same"), [[-3, -4.5], [-7.5, -9]]),
        (AvgPool(2, padding=1), [[-0.25, -1.25], [-2.75, -7]]),
        (GlobalMaxPool(), -1),
        (GlobalAvgPool(), -5),
    ],
    ids=str,
)
def test_pooling_at_the_edges(layer, expected, network):
    x = -np.arange(1.0, 10).reshape(1, 3, 3, 1)
    np.testing.assert_allclose(network([layer], (3, 3, 1))(x).squeeze(), expected, rtol=1e-6)


def test_dense_flattens_by_height_then_width_then_channel(network, rng):
    x, net = rng.normal(size=(2, *PICTURE)), network([Dense(3)], PICTURE)
    np.testing.assert_allclose(net(x), x.reshape(2, -1) @ net.variables["dense1.kernel"])


def test_dropout_scales_survivors_and_only_in_training(network):
    x = np.ones((50, *PICTURE))
    dropped = network([Dropout(0.75)], PICTURE, training=True)(x)
    assert set(dropped.flat) == {0, 4}
    assert dropped.mean() == pytest.approx(1, abs=0.06)
    assert (dropped[0] != dropped[1]).any()
    assert (network([Dropout(0.75)], PICTURE)(x) == 1).all()


def test_each_dropout_has_a_mask_of_its_own(network):
    dropped = network([Dropout(0.5)] * 2, (4000,), training=True)(np.ones((1, 4000)))
    assert (dropped > 0).mean() == pytest.approx(0.25, abs=0.03)


def test_squeeze_excite_gates_channels_by_their_means(network, rng):
    x, net = rng.normal(size=(2, 3, 3, 8)), network([SqueezeExcite()], (3, 3, 8))
    first, _, second, _ = net.variables.values()
    assert first.shape == (8, 2)
    gates = 1 / (1 + np.exp(-(x.mean((1, 2)) @ first).clip(0) @ second))
    np.testing.assert_allclose(net(x), x * gates[:, None, None], rtol=1e-6)


@pytest.mark.parametrize(
    "unit",
    [
        [Dense(200, activation="relu")],
        [Dense(200), Dropout(), Activation("relu")],
        [Dense(200)],
    ],
    ids=str,
)
def test_initial_weights_keep_the_size_of_a_signal(unit, network, rng):
    output = network(unit * 12, (200,))(rng.normal(size=(20, 200)))
    assert 0.4 < np.sqrt((output**2).mean()) < 2.5


@pytest.mark.parametrize("groups", [1, 2])
def test_identity_initialisation_copies_the_input(groups, network, rng):
    x = rng.normal(size=(1, *PICTURE))
    output = network([Conv(6, 3, groups=groups, init="identity")], PICTURE)(x)
    copies = [0, 1, 2, 3] if groups == 1 else [0, 1, 3, 4]
    np.testing.assert_array_equal(output[..., copies], x)
    assert output[..., 5].any()
    assert not network([Dense(3, init="zeros")], PICTURE)(x).any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Conv(0, 3), "Conv: filters .* not 0"),
        (lambda: Conv(8, (3, 0)), r"Conv: size .* not \(3, 0\)"),
        (lambda: Conv(8, 3, padding="smae"), "Conv: padding .* Did you mean 'same'"),
        (lambda: Conv(8, 3, padding=-1), "Conv: padding .* not -1"),
        (lambda: Conv(8, 3, groups=3), "Conv: groups .* not 3"),
        (lambda: Dense(8, activation="rellu"), "Dense: activation .* Did you mean 'relu'"),
        (lambda: Dense(8, init="hee"), "Dense: init .* Did you mean 'he'"),
        (lambda: MaxPool(2, stride=0), "MaxPool: stride .* not 0"),
        (lambda: Dropout(1), "Dropout: rate .* not 1"),
        (lambda: MaxPool(2**40), "MaxPool: size must be at most"),
        (lambda: BatchNorm(momentum=2), "BatchNorm: momentum .* not 2"),
        (lambda: Residual([Flatten]), "Residual: body: each entry must be a layer"),
        (lambda: Concat(), "Concat: branches"),
        (lambda: Conv(3, 3, groups=3), "conv1.* groups=3 does not divide 4"),
        (lambda: MaxPool(9), "max_pool1.* 9×9 window does not fit a 7×6 input"),
        (lambda: Block([Flatten(), Conv(3, 3)]), r"block1.conv1, Conv\(3, 3\).* takes pictures"),
        (lambda: Residual([Conv(1, 3)]), r"residual1.* \(N, 7, 6, 1\) .* \(N, 7, 6, 4\)"),
        (lambda: Concat([], [MaxPool(2)]), "concat1.* cannot join"),
        (lambda: Conv(8, 3, padding=((0, 1), (-1, 0))), "Conv: padding .* not"),
        (lambda: ConvTranspose(8, 3, groups=3), "ConvTranspose: groups .* not 3"),
        (lambda: ConvTranspose(2, 3, padding=0, output_padding=1), "less than the stride"),
        (lambda: ConvTranspose(2, 1, padding=5), "do not lead from pictures"),
        (lambda: Upsample(2, "linear"), "Upsample: method .* Did you mean 'bilinear'"),
        (lambda: Block([Upsample((300, 1)), Upsample((600, 1))]), "the limit is 1,048,576"),
        (lambda: GroupNorm(3), "group_norm1.* groups=3 does not divide 4"),
        (lambda: Attention(3), "attention1.* heads=3 does not divide 4"),
        (lambda: Patches(8, 2, 4), "multiples of 2"),
    ],
)
def test_errors_name_the_layer_the_argument_and_the_value(make, message, network):
    with pytest.raises(ValueError, match=message):
        network([make()], PICTURE)
