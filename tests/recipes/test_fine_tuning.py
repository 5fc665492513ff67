import numpy as np
import pytest

import convolt
from convolt import Augmentation, BatchNorm, Conv, Dense, GlobalAvgPool, Model, Normalization
from convolt.recipes import Job, Options, backbones, fine_tuning
from convolt.recipes.features import views_of

from toy import arrows, same_weights

SIDE = 80


def backbone(input_shape=(SIDE, SIDE, 3)):
    """A stand-in for a pretrained network: one layer on large maps, and more on small ones."""
    layers = [
        Conv(16, 16, stride=16, activation="relu"),
        Conv(16, 3),
        BatchNorm(activation="relu"),
        GlobalAvgPool(),
        Dense(5),
    ]
    return Model(layers, input_shape, normalization=Normalization(0.4, 0.2))


@pytest.fixture
def asked(monkeypatch):
    """The pretrained networks that were asked for."""
    names = []

    def pretrained(name, weights, input_shape, **placement):
        names.append(name)
        return backbone(input_shape)

    monkeypatch.setattr(backbones, "pretrained", pretrained)
    return names


@pytest.mark.parametrize(
    ("side", "options", "expected"),
    [
        (SIDE, {"epochs": 2}, ["mobilenetv3_large_100"]),
        (SIDE, {"arch": "ResNet18"}, ["resnet18"]),
        (16, {"arch": "resnet18"}, ["resnet18"]),
        (SIDE, {"scratch": True}, []),
        (SIDE, {"arch": "vgg"}, []),
        (SIDE, {"size": 32}, []),
        (16, {}, []),
    ],
)
def test_photos_are_fine_tuned_and_the_user_is_told(asked, capsys, side, options, expected):
    Job(arrows(8, side), None, Options(**options), shown=True)
    assert asked == expected
    assert ("Fine-tuning" if expected else "from scratch") in capsys.readouterr().err


def test_only_colour_photos_keep_the_pretrained_statistics(asked):
    x, y = arrows(8, SIDE)
    grey = x.repeat(3, axis=3)
    for pictures, kept in [(grey, False), (grey // np.uint8([1, 2, 4]), True)]:
        model = convolt.train((pictures, y), size=SIDE, epochs=1)
        assert (model.weights["batch_norm1.variance"] == 1).all() == kept


def test_without_the_weights_nothing_is_trained(monkeypatch, tmp_path):
    def download(repository):
        raise ConnectionError("offline")

    monkeypatch.setattr("convolt.zoo.catalogue.download", download)
    with pytest.raises(ConnectionError, match=r"(?s)offline.*--weights.*--scratch"):
        convolt.train(arrows(8, SIDE), tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cached_bytes", [2**30, 0])
def test_an_earlier_model_learns_other_classes(monkeypatch, cached_bytes):
    monkeypatch.setattr(fine_tuning, "MOST_CACHED_BYTES", cached_bytes)
    (x, y), earlier = arrows(side=SIDE), backbone()
    before = earlier.weights
    names = np.array(["left", "right"])[y]
    model = convolt.train((x, names), start=earlier, epochs=20, lr=0.01, validation=0)
    assert model.classes.tolist() == ["left", "right"]
    test_x, test_y = arrows(side=SIDE, seed=1)
    assert model.evaluate(test_x.repeat(3, axis=3), test_y).accuracy > 0.8
    assert np.array_equal(model.weights["conv1.kernel"], before["conv1.kernel"])
    assert not np.array_equal(model.weights["conv2.kernel"], before["conv2.kernel"])
    assert same_weights(earlier.weights, before)
    assert (len(model.history), model.state.frozen) == (20, frozenset())


def test_the_head_is_kept_only_for_the_same_classes():
    x, y = arrows(8, SIDE)
    earlier = backbone().with_head([0, 1])
    same, other = (Job((x, y + more), None, Options(start=earlier)).recipe for more in (0, 1))
    assert same_weights(same.model.weights, earlier.weights)
    assert not same_weights(other.model.weights, earlier.weights)


def test_deep_pictures_reach_the_network_on_the_scale_that_it_knows():
    x, y = arrows(8, SIDE)
    earlier = backbone().with_head([0, 1])
    job = Job((x.astype(np.uint16) * 16, y), None, Options(start=earlier, validation=0))
    expected = earlier(x.repeat(3, axis=3))
    np.testing.assert_allclose(job.recipe.model(job.data.train.pictures), expected, atol=0.02)


def test_pixels_in_a_narrow_band_are_spread_out(asked):
    x, y = arrows(8, SIDE)
    wide, narrow = (
        Job(
            (pictures, y), None, Options(size=SIDE, validation=0, epochs=1)
        ).recipe.model.normalization
        for pictures in (x, x + np.uint16(30_000))
    )
    assert wide == backbone().normalization
    assert narrow.std == pytest.approx([x.std() / 65535] * 3)


def test_the_user_is_told_that_a_grey_model_loses_colour(capsys):
    x, y = arrows(8, SIDE)
    for pictures, told in [(x, False), (x // np.uint8([1, 2, 4]), True)]:
        Job((pictures, y), None, Options(start=backbone((SIDE, SIDE, 1))), shown=True)
        assert ("colour in these" in capsys.readouterr().err) == told


def test_cached_views_are_the_frozen_outputs_of_augmented_pictures():
    x, model = arrows(6, SIDE)[0].repeat(3, axis=3), backbone()
    views = views_of(model.slice(0, 1), x, Augmentation(flip=True), 2, shown=False)
    plain, mirrored = (model.activations(seen)["conv1"] for seen in (x, x[:, :, ::-1]))
    np.testing.assert_allclose(views[:6] + views[6:], plain + mirrored, atol=1e-4)


def test_no_augmentation_means_one_plain_view():
    recipe = Job(arrows(8, SIDE), None, Options(start=backbone(), augment=False)).recipe
    assert (recipe.views, recipe.augment) == (1, Augmentation())
