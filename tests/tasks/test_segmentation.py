import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import convolt
from convolt import SGD, Conv, GroupNorm, Model, ResizeRule
from convolt.cli import main
from convolt.model import tiles
from convolt.report.page import write_report
from convolt.tasks import task_for

RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (6, 8, 8, 3), np.uint8)
Y = np.where(RNG.random((6, 8, 8)) < 0.2, RNG.choice([0, 1, 2, 255], (6, 8, 8)), X.argmax(axis=3))


def strongest_colour(classes=None, resize="tile"):
    model = Model([Conv(3, 1)], (8, 8, 3), loss="cross_entropy", resize=ResizeRule(resize))
    model.classes = classes
    model.set_weights({"conv1.kernel": 5 * np.eye(3)[None, None]})
    return model


def test_scores_equal_scikit_learns_in_every_place():
    metrics, model = pytest.importorskip("sklearn.metrics"), strongest_colour()
    pair = Y[Y != 255], X.argmax(axis=3)[Y != 255]
    scores = model.evaluate(X, Y)
    assert_allclose(scores.iou, metrics.jaccard_score(*pair, average=None))
    assert_allclose(scores.dice, metrics.f1_score(*pair, average=None))
    assert_allclose(scores.loss, metrics.log_loss(pair[0], model.predict_proba(X)[Y != 255]), 1e-5)
    history = model.fit(X, Y, optimizer=SGD(0), validation=(X, Y))[0]
    assert_allclose([history["mean_iou"], history["validation_mean_iou"]], scores.mean_iou, 1e-6)
    parts = [model.evaluate(X[rows], Y[rows]) for rows in np.s_[:2, 2:]]
    joined = type(scores).joined(parts)
    assert joined.as_dict() | {"loss": 0} == scores.as_dict() | {"loss": 0}
    assert [x.row for x in joined.worst] == [x.row for x in scores.worst]
    whole = model.task.evaluation(0, model.predict_proba(X), model.task.encode(Y), None)
    assert_array_equal(whole.confusion, scores.confusion)


@pytest.mark.parametrize(
    ("values", "classes", "places"),
    [
        ([0, 255], [0, 255], [0, 1]),
        ([0, 1, 255, -1], [0, 1], [0, 1, 255, 255]),
        ([2, 1, 255], [1, 2], [1, 0, 255]),
        ([255, 128, 0], [0, 128, 255], [2, 1, 0]),
        ([True, False], [0, 1], [1, 0]),
    ],
)
def test_a_masks_values_become_places(values, classes, places):
    task = task_for((1, len(values), len(classes)), "dice").settled([[values]])
    assert (task.names, task.encode([[values]]).ravel().tolist()) == (classes, places)


def test_white_is_not_taken_for_unlabelled_in_silence():
    model = Model([Conv(2, 1)], (8, 8, 3), task="segmentation", classes=["sky", "bird"])
    for method in (model.fit, model.evaluate):
        with pytest.raises(ValueError, match="pass y > 0"):
            method(X, 255 * (Y == 1))


@pytest.mark.parametrize("size", [(5, 3), (16, 32), (145, 283), (300, 17)])
def test_tiles_give_what_the_whole_picture_would(monkeypatch, size):
    monkeypatch.setattr(tiles, "_TILE", 128)
    picture = RNG.integers(0, 256, (*size, 1), np.uint8)
    tiled, whole = (
        Model([Conv(2, 3, padding="same")], shape, task="segmentation", resize=ResizeRule("tile"))
        for shape in ((32, 32, 1), picture.shape)
    )
    found, expected = tiled.predict_proba(picture), whole.predict_proba(picture[None])
    assert found.shape == expected.shape
    assert_allclose(found[0, :-1, :-1], expected[0, :-1, :-1], atol=2e-3)


def test_tiles_that_disagree_leave_no_seam():
    """Each tile is normalised by itself, so a ramp starts anew in each."""
    layers = [GroupNorm(1), Conv(2, 1)]
    model = Model(layers, (32, 32, 1), task="segmentation", resize=ResizeRule("tile"))
    model.set_weights({"conv1.kernel": [[[[0, 1]]]]})
    ramp = np.tile(np.arange(160, dtype=np.uint8), (32, 1))
    shares = model.predict_proba(ramp)[0, 0, :, 1]
    assert np.ptp(shares) > 0.6 > 10 * np.abs(np.diff(shares)).max()


def test_memory_does_not_grow_with_the_classes():
    model = Model([Conv(40, 1)], (64, 64, 1), task="segmentation", resize=ResizeRule("tile"))
    picture = np.zeros((256, 64 * 64), np.uint8).T
    model.predict(picture[:600])
    tracemalloc.start()
    model.evaluate(picture, [picture])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < picture.size * 40 * 4 * 0.6


def test_a_model_that_resizes_gives_masks_of_the_pictures_size():
    pictures = [X[0].repeat(3, 0).repeat(5, 1), X[1]]
    masks = strongest_colour([5, 6, 7], "stretch").predict(pictures)
    assert [mask.shape for mask in masks] == [(24, 40), (8, 8)]
    assert_array_equal(masks[0], masks[0][::3, ::5].repeat(3, 0).repeat(5, 1))
    assert_array_equal(masks[1], X[1].argmax(axis=2) + 5)


def test_deep_pictures_share_one_scale(tmp_path):
    model = Model([Conv(2, 1)], (8, 8, 1), task="segmentation", resize=ResizeRule("tile"))
    model.set_weights({"conv1.kernel": [[[[0, 1]]]], "conv1.bias": [0.5, 0]})
    for name, value in ("a", 900), ("b", 4000):
        Image.fromarray(np.full((9, 9), value, np.uint16)).save(tmp_path / f"{name}.png")
    model.pixels = convolt.data.PixelFormat()
    assert model.predict(tmp_path).mean(axis=(1, 2)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("classes", "values"),
    [
        (["a", "b", "c"], [0, 1, 2]),
        ([0, 128, 255], [0, 128, 255]),
        ([0, 7, 1000], [0, 7, 1000]),
        (["#000000", "#ff0000", "#0000ff"], [[0, 0, 0], [255, 0, 0], [0, 0, 255]]),
    ],
)
def test_predict_writes_masks_as_they_were_given(tmp_path, capsys, classes, values):
    strongest_colour(classes).save(tmp_path / "model")
    picture = np.vstack(list(X))[:, :7]
    for name in ("a.png", "a.bmp", "deep/b.png"):
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True)
        Image.fromarray(picture).save(tmp_path / "in" / name)
    arguments = ["predict", "model", "in", "-o", "out"]
    arguments = [str(tmp_path / x) if x in ("model", "in", "out") else x for x in arguments]
    with pytest.raises(SystemExit):
        main([*arguments, "--overlays", "--json"])
    areas = json.loads(capsys.readouterr().out)[0]["areas"]
    assert list(areas.values()) == np.bincount(picture.argmax(axis=2).ravel()).tolist()
    for name in ("a.png.png", "a.bmp.png", "deep/b.png"):
        with Image.open(tmp_path / "out" / name) as mask:
            assert_array_equal(mask, np.array(values)[picture.argmax(axis=2)])
    with Image.open(tmp_path / "out/deep/b.overlay.png") as overlay:
        assert overlay.size == (7, 48)
    with pytest.raises(SystemExit):
        main(arguments)
    assert "would be replaced" in capsys.readouterr().err


def test_the_export_and_the_report(tmp_path):
    model = strongest_colour(["a", "<b>", "c"])
    write_report(tmp_path / "report.html", model, X, model.evaluate(X, Y))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (page.count("The predicted mask"), "<b>" in page) == (6, False)
    model.export(tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    assert_allclose(session.run(None, {"x": np.float32(X / 255)})[0], model.predict_proba(X), 1e-5)
