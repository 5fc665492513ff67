import csv
import io
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import convolt
from convolt import SGD, Dense, Model
from convolt.cli import main
from convolt.report.page import write_report
from convolt.tasks import task_for, task_of
from convolt.tasks.targets import Measurements

from toy import SHAPE, stripes

X, BANDS = stripes()
Y = np.column_stack([5e4 + 1e3 * BANDS, 1e-3 * (BANDS == 1)])


@pytest.fixture(scope="module")
def model():
    model = Model([Dense(2)], SHAPE, task="regression", classes=["price", "=width"])
    model.fit(X, Y, epochs=60, batch_size=8, optimizer=SGD(0.1))
    model.calibrate(X, Y)
    return model


def test_columns_of_any_size_are_learned_and_answered_in_their_own_units(model, tmp_path):
    model.save(tmp_path / "model")
    answers = convolt.load(tmp_path / "model").predict(X)
    errors = abs(answers - Y).mean(axis=0)
    assert (errors < 0.15 * Y.std(axis=0)).all()
    scores = model.evaluate(X, Y).as_dict()
    assert_allclose([x["mean_absolute_error"] for x in scores["columns"].values()], errors, 1e-3)
    assert scores["mean_absolute_error"] == pytest.approx(errors.mean(), 1e-3)
    low, high = model.predict_interval(X)
    assert 0.9 <= np.mean((low <= Y) & (high >= Y)) < 0.95


def test_the_exported_model_answers_in_those_units(model, tmp_path):
    model.export(tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    (answers,) = session.run(None, {"x": np.float32(X / 255)})
    assert_allclose(answers, model.predict(X), 1e-5, 1e-8)
    assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == ["price", "=width"]


def test_predict_prints_values_and_intervals(model, tmp_path, capsys):
    model.save(tmp_path / "model")
    Image.fromarray(X[0, ..., 0]).save(tmp_path / "a.png")

    def printed(*options):
        with pytest.raises(SystemExit):
            main(["predict", str(tmp_path / "model"), str(tmp_path / "a.png"), *options])
        return capsys.readouterr()

    (row,), ends = json.loads(printed("--json").out), np.ravel(model.predict_interval(X[:1]), "F")
    assert_allclose(list(row["values"].values()), model.predict(X[:1])[0], 1e-5)
    assert_allclose(np.ravel(list(row["intervals"].values())), ends, 1e-4)
    headings = next(csv.reader(io.StringIO(printed("--csv").out)))
    assert headings[:5] == ["path", "price", "'=width", "price_low", "price_high"]
    assert f"{row['values']['price']:.5g} ± " in printed().out
    assert "not for regression" in printed("--top", "2").err


def test_a_true_zero_stays_zero(model):
    assert np.array_equal(model.evaluate(X, Y).truth == 0, Y == 0)


def test_the_report_plots_each_column(model, tmp_path):
    write_report(tmp_path / "report.html", model, X, model.evaluate(X, Y))
    assert (tmp_path / "report.html").read_text("utf-8").count("<h2>Predicted against true") == 2


def test_only_a_task_that_is_named_standardises_and_only_once():
    assert_allclose(task_for((2,), "mse").settled(Y).encode(Y), Y)
    task = task_of(Measurements(Y, ["a", "b"])).settled(Y[:5])
    assert_allclose([task.encode(Y).mean(0), task.encode(Y).std(0)], [[0, 0], [1, 1]], atol=1e-6)


@pytest.mark.parametrize(("count", "copies"), [(9, 1), (40, 1), (12, 20)])
def test_intervals_hold_nine_in_ten_new_values(count, copies):
    rng, task = np.random.default_rng(0), task_for((1,), "mse")
    groups = np.arange(count).repeat(copies)
    # The errors are uniform, so that a margin is also the share of new ones within it.
    errors = rng.random((500, count, 1))[:, groups]
    margins = [task.calibrated(own, 0 * own, groups).margins for own in errors]
    assert 0.89 <= np.mean(margins) < 0.94


def test_too_few_samples_give_no_interval():
    task = task_for((1,), "mse").calibrated(np.ones((8, 1)), np.zeros((8, 1)), None)
    with pytest.raises(ValueError, match="9 or more"):
        task.interval(np.zeros((1, 1)))


def test_r2_equals_scikit_learns_and_its_interval_holds_the_true_one():
    metrics, rng = pytest.importorskip("sklearn.metrics"), np.random.default_rng(0)
    task, held = task_for((2,), "mse"), []
    for _ in range(200):
        truth = rng.normal(size=(100, 2)) * [1, 2]
        answers = truth + rng.normal(size=truth.shape) / 2
        score = task.evaluation(0, answers, truth, None).scores["r2"]
        held.append(score.interval[0] <= 1 - (1 / 4 + 1 / 16) / 2 <= score.interval[1])
    assert score.value == pytest.approx(metrics.r2_score(truth, answers))
    assert 0.9 <= np.mean(held) < 0.99
    assert task.evaluation(0, answers, 0 * truth + 0.1, None).as_dict()["r2"] is None
