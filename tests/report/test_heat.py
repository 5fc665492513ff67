import numpy as np
import pytest

from convolt import (
    Adam,
    AvgPool,
    Block,
    Conv,
    Dense,
    GlobalAvgPool,
    GlobalMaxPool,
    MaxPool,
    Model,
    ResizeRule,
    train,
)
from convolt.report.heat import grad_cam, onto_picture, spatial_layers


def striped(count, seed):
    """Noise with one patch of stripes: upright for class 0, level for class 1."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 60, (count, 20, 28, 1), np.uint8)
    y, evidence = np.arange(count) % 2, np.zeros((count, 20, 28), bool)
    stripes = np.tile([255, 0, 255, 0, 255], (5, 1))
    for row, (top, left) in enumerate(rng.integers(1, (15, 23), (count, 2))):
        x[row, top : top + 5, left : left + 5, 0] = stripes.T if y[row] else stripes
        evidence[row, top - 1 : top + 6, left - 1 : left + 6] = True
    return x, y, evidence


def centre_of(heat):
    return tuple(np.average(places, weights=heat) for places in np.indices(heat.shape))


def brightness_model(layers, shape, **options):
    """Its evidence for class 0 is whatever is bright."""
    model = Model([*layers, GlobalAvgPool(), Dense(2)], shape, **options)
    kernels = {name: np.ones(w.shape) for name, w in model.weights.items() if w.ndim == 4}
    model.set_weights({**kernels, "dense1.kernel": [[1, -1]]})
    return model


@pytest.mark.parametrize("head", [[], [GlobalAvgPool()], [GlobalMaxPool()]], ids=str)
def test_the_heat_falls_on_the_evidence(head):
    layers = [Conv(8, 3, padding="valid", activation="relu"), MaxPool(2), *head, Dense(2)]
    model = Model(layers, (20, 28, 1))
    model.fit(*striped(512, 0)[:2], epochs=10, optimizer=Adam(0.02))
    model.freeze()
    x, y, evidence = striped(40, 1)
    heat = grad_cam(model, x, y)
    assert heat.shape == evidence.shape and heat.min() == 0 and heat.max() == 1
    assert (
        np.mean([mask.flat[one.argmax()] for one, mask in zip(heat, evidence, strict=True)]) > 0.9
    )
    assert heat[evidence].mean() > 5 * heat[~evidence].mean()


def test_the_heat_of_a_model_from_train_falls_on_the_evidence():
    model = train(striped(128, 0)[:2], epochs=10)
    x, y, evidence = striped(40, 1)
    peaks = grad_cam(model, x, y).reshape(40, -1).argmax(1)
    assert evidence.reshape(40, -1)[np.arange(40), peaks].mean() > 0.9


def test_under_average_pooling_it_is_the_class_activation_map():
    model = Model([Conv(4, 3, activation="relu"), GlobalAvgPool(), Dense(3)], (6, 7, 1))
    x = np.random.default_rng(0).standard_normal((1, 6, 7, 1), np.float32)
    kernel = model.weights["dense1.kernel"]
    expected = (model.activations(x)["conv1"] @ (kernel[:, 2] - kernel.mean(1))).clip(0)
    np.testing.assert_allclose(
        grad_cam(model, x, np.array([2])), expected / expected.max(), atol=1e-4
    )


def test_strides_and_missing_padding_do_not_shift_the_heat():
    layers = [Conv(1, 5, padding="valid"), Conv(1, 3, stride=2, padding=1), AvgPool(2)]
    x = np.zeros((1, 43, 35, 1), np.uint8)
    x[0, 10:14, 20:24] = 255
    (heat,) = grad_cam(brightness_model(layers, (43, 35, 1)), x, np.array([0]))
    assert centre_of(heat) == pytest.approx((11.5, 21.5), abs=0.05)


@pytest.mark.parametrize("mode", ["stretch", "pad", "crop"])
def test_the_heat_lands_on_the_picture_under_each_resize_rule(mode):
    model = brightness_model([Conv(1, 1)], (32, 40, 1), resize=ResizeRule(mode, keep=0.9))
    picture = np.zeros((100, 300, 3), np.uint8)
    picture[20:40, 110:130] = 255
    (heat,) = grad_cam(model, model.inputs(picture), np.array([0]))
    moved = onto_picture(heat, model, picture.shape, (50, 150))
    assert centre_of(moved) == pytest.approx((14.5, 59.5), abs=0.25)
    everywhere = onto_picture(np.ones_like(heat), model, picture.shape, (50, 150))
    assert everywhere.all() == (mode != "crop")


def test_no_evidence_gives_no_heat():
    model = brightness_model([Conv(1, 1)], (4, 4, 1))
    assert not grad_cam(model, np.full((1, 4, 4, 1), 200, np.uint8), np.array([1])).any()


def test_spatial_layers_are_found_inside_blocks():
    layers = [Block([Conv(2, 3)]), Block([Conv(2, 3), GlobalAvgPool()]), Dense(2)]
    assert spatial_layers(Model(layers, (8, 8, 1))) == ["block1", "block2.conv1"]


def test_a_model_without_a_spatial_layer_is_refused():
    with pytest.raises(ValueError, match="rows and columns"):
        grad_cam(Model([Dense(2)], (4, 4, 1)), np.zeros((1, 4, 4, 1), np.uint8), np.array([0]))
