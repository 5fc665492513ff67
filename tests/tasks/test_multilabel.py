import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import convolt
from convolt import Conv, Dense, Model
from convolt.cli import main
from convolt.report.page import write_report
from convolt.tasks import task_for

COLOURS = np.random.default_rng(0).integers(0, 256, (200, 1, 1, 3), np.uint8)
TAGS = COLOURS[:, 0, 0] > [50, 128, 200]


@pytest.fixture(scope="module")
def model():
    """It ranks well, but has no probability above a half."""
    model = Model([Dense(3)], (1, 1, 3), loss="bce", classes=["red", "green", "blue"])
    model.set_weights({"dense1.kernel": 4 * np.eye(3), "dense1.bias": [-5] * 3})
    assert not model.predict(COLOURS).any()
    model.calibrate(COLOURS, TAGS)
    return model


def test_each_label_has_a_threshold_that_decides_everywhere(model, tmp_path):
    model.save(tmp_path / "model")
    model = convolt.load(tmp_path / "model")
    said, scores = model.predict(COLOURS), model.evaluate(COLOURS, TAGS)
    assert_array_equal(scores.predicted, said)
    assert (scores.f1 > 0.9).all()
    assert scores.as_dict()["threshold"] == sorted(model.task.thresholds)
    model.export(tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    assert_array_equal(session.run(["labels"], {"x": np.float32(COLOURS / 255)})[0], said)


def test_scores_equal_scikit_learns(model):
    metrics, truth = pytest.importorskip("sklearn.metrics"), TAGS ^ (COLOURS[:, 0, 0] % 5 == 0)
    scores = model.evaluate(COLOURS, truth)
    areas = metrics.average_precision_score(truth, scores.probabilities, average=None)
    assert_allclose(scores.average_precision, areas)
    assert_allclose(scores.mean_f1, metrics.f1_score(truth, scores.predicted, average="macro"))


def test_finding_nothing_scores_nothing():
    truth = np.eye(10)[np.arange(100) % 10]
    scores = task_for((10,), "bce").evaluation(0, 0 * truth + 0.1, truth, None)
    assert {name: score.value for name, score in scores.scores.items()} == pytest.approx(
        {"mean_average_precision": 0.1, "mean_f1": 0}
    )


def test_one_sample_hardly_moves_its_labels_threshold():
    logits = np.column_stack([np.linspace(-4, 4, 200), np.linspace(-9, -5, 200), np.zeros(200)])
    truth = np.column_stack([logits[:, 0] > 0, np.arange(200) == 199, np.zeros(200)])
    common, rare, absent = task_for((3,), "bce").calibrated(logits, truth, None).thresholds
    assert_allclose([common, absent], 0.5, atol=0.02)
    assert 0.3 < rare < 0.5


def test_predict_lists_the_labels_and_sorts_by_each(model, tmp_path, capsys):
    model.save(tmp_path / "model")
    files = [str(tmp_path / f"{colour}.png") for colour in ("yellow", "black")]
    for file, colour in zip(files, ("yellow", "black"), strict=True):
        Image.new("RGB", (4, 4), colour).save(file)
    out = tmp_path / "out"
    with pytest.raises(SystemExit):
        main(["predict", str(tmp_path / "model"), *files, "--json", "--sort-into", str(out)])
    assert [x["labels"] for x in json.loads(capsys.readouterr().out)] == [["red", "green"], []]
    copies = sorted((path.parent.name, path.stem) for path in out.rglob("*.png"))
    assert copies == [("green", "yellow"), ("no label", "black"), ("red", "yellow")]


def test_the_report_shows_both_kinds_of_mistake(model, tmp_path):
    write_report(tmp_path / "report.html", model, COLOURS, model.evaluate(COLOURS, ~TAGS))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("missed <b") == page.count("answer <b") == 10
    assert "<th>threshold</th>" in page


def test_maps_of_yes_and_no_are_scored_by_channel():
    x = np.random.default_rng(0).random((3, 8, 8, 1), np.float32)
    scores = Model([Conv(1, 1)], (8, 8, 1), loss="bce").evaluate(x, x > 0.5)
    assert scores.support.tolist() == [np.sum(x > 0.5)]
