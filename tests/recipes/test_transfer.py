import numpy as np
import pytest

import convolt
from convolt import Attention, Block, Conv, Dense, GlobalAvgPool, Model, Normalization, Residual, nn
from convolt.recipes import Job, Options, backbones, transfer
from convolt.report.heat import grad_cam

SIDE = 72


@pytest.fixture(autouse=True)
def asked(monkeypatch):
    """Small stand-ins for the pretrained networks, and the names that were asked for."""
    names = []

    def pretrained(name, weights, input_shape, **placement):
        names.append(name)
        layers = [Conv(16, 16, stride=16, activation="relu"), Conv(16, 3, activation="relu")]
        layers += [GlobalAvgPool(), Dense(5)]
        if name == "dinov2_small":
            layers = [nn.Patches(8, 14, 4), Block([Residual([Attention(1)])]), nn.ClassToken()]
        return Model(layers, input_shape, normalization=Normalization(0.4, 0.2), **placement)

    monkeypatch.setattr(backbones, "pretrained", pretrained)
    monkeypatch.setattr(transfer, "_SIDE", 56)
    return names


def photos(count=40, seed=0):
    """Noise, with a bright band on the left (0) or on the right (1)."""
    rng, y = np.random.default_rng(seed), np.arange(count) % 2
    band = np.arange(SIDE)[:, None] // (SIDE // 2) == y[:, None, None, None]
    return (rng.integers(0, 100, (count, SIDE, SIDE, 1)) + 120 * band).astype(np.uint8), y


def noise(count):
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (count, SIDE, SIDE, 1), np.uint8), np.arange(count) % 2


def test_few_photos_are_all_learned_from_and_all_scored(asked, tmp_path, capsys):
    model, scored = Job(photos(), tmp_path / "model", Options(), shown=True).run()
    assert asked == ["dinov2_small", "mobilenetv3_large_100"]
    assert "multiply-adds" in capsys.readouterr().err
    assert len(scored.part) == len(model.experience.fingerprints) == 40
    saved, (x, y) = convolt.load(tmp_path / "model"), photos(seed=1)
    assert min(scored.evaluation.accuracy, saved.evaluate(x, y).accuracy) > 0.85
    assert saved.unfamiliar(x).mean() < 0.2 < 0.9 < saved.unfamiliar(noise(40)[0]).mean()
    assert grad_cam(saved, x[:1], y[:1]).max() == 1
    saved.export(tmp_path / "model.onnx")


def test_a_named_transformer_is_used_alone(asked):
    assert isinstance(
        Job(photos(8), None, Options(arch="dinov2_small")).approach, transfer.Transfer
    )
    assert asked == ["dinov2_small"]
    with pytest.raises(ValueError, match="only with its pretrained"):
        Options(arch="dinov2_small", scratch=True)


def test_the_choices_do_not_flatter_the_score():
    recipe = Job(data := noise(100), None, Options(effort="quick")).recipe
    assert np.mean(recipe.scores.argmax(axis=1) == data[1]) < 0.62


def test_tags_and_measurements_take_the_same_way():
    x, y = photos(60)
    light = np.random.default_rng(0).uniform(0.3, 1, len(x))
    x, tags = (x * light[:, None, None, None]).astype(np.uint8), np.c_[y, light > 0.6]
    measured = convolt.train((x[:40], 500 * light[:40]), effort="quick")
    assert measured.evaluate(x[40:], 500 * light[40:]).r2 > 0.9
    tagged = convolt.train((x[:40], tags[:40]), effort="quick", task="multilabel")
    assert np.mean(tagged.predict(x[40:]) == tags[40:]) > 0.8


def test_many_photos_of_five_channels_have_a_part_held_back(monkeypatch):
    for module in ("transfer", "job"):
        monkeypatch.setattr(f"convolt.recipes.{module}.FEW", 30)
    x, y = photos(100)
    model, scored = Job((x.repeat(5, axis=3), y), None, Options(effort="quick")).run()
    assert (model.input_shape[2], len(scored.part) < 30) == (5, True)
    assert model.evaluate(x.repeat(5, axis=3), y).accuracy > 0.9


def test_a_tuned_network_joins_where_much_is_unexplained(monkeypatch):
    monkeypatch.setattr(transfer, "_FEWEST_TO_TUNE", 10)
    job = Job(noise(40), None, Options(augment=False))
    model, scored = job.run()
    assert job.recipe.tuning
    assert len(scored.part) < 10
    assert len(model.history) == job.recipe.tuning.epochs
    assert "tuned_conv2.kernel" in model.weights


def test_an_earlier_head_on_frozen_features_gets_a_new_one():
    earlier, (x, y) = convolt.train(photos(), effort="quick"), photos(seed=1)
    model = convolt.train((x, np.array(["left", "right"])[y]), start=earlier)
    assert model.evaluate(*photos(seed=2)).accuracy > 0.85
    assert len(model.experience.fingerprints) == 80
    with pytest.raises(ValueError, match="without epochs"):
        convolt.train((x, y), start=earlier, epochs=2)


def test_few_hard_small_photos_get_pretrained_features_if_those_can_be_had(asked, monkeypatch):
    x, y = noise(40)
    data = x.reshape(40, -1)[:, : 32 * 32 * 3].reshape(40, 32, 32, 3), y
    assert isinstance(Job(data, None, Options(effort="quick")).approach, transfer.Transfer)

    def offline(*arguments, **options):
        raise ConnectionError("offline")

    monkeypatch.setattr(backbones, "pretrained", offline)
    with pytest.warns(UserWarning, match="offline.*from scratch"):
        assert Job(data, None, Options(effort="quick")).recipe.epochs
