"""Targets as each task takes them, thresholds, and a task that Convolt does not have."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import convolt
from convolt import SGD, Dense, Model, graph, nn
from convolt.tasks import TASKS, task_for
from convolt.tasks.regression import Regression
from convolt.tasks.thresholds import Aim

from toy import SHAPE, linear, stripes

X, Y = stripes()


def encoded(loss, y, shape):
    task = task_for(shape, loss).settled(y)
    return task, task.encode(y)


@pytest.mark.parametrize(
    ("y", "classes", "indices"),
    [
        ([2, 2, 1], [0, 1, 2], [2, 2, 1]),
        (np.array([[2.0], [0.0]]), [0, 1, 2], [2, 0]),
        (np.array([3, 1, 2], ">u2"), [1, 2, 3], [2, 0, 1]),
        ([10, -1, 2], [-1, 2, 10], [2, 0, 1]),
        (["猫", "dog", "ant"], ["ant", "dog", "猫"], [2, 1, 0]),
        (np.array(["b", "a"], object), ["a", "b"], [1, 0]),
        (np.array([b"b", b"a"]), ["a", "b"], [1, 0]),
        ([True, False], [False, True], [1, 0]),
    ],
)
def test_labels_become_indices(y, classes, indices):
    task, table = encoded("cross_entropy", y, (len(classes),))
    assert repr(task.classes.tolist()) == repr(classes)
    assert (table.dtype, table.tolist()) == (np.int32, indices)


@pytest.mark.parametrize(
    ("loss", "y", "shape", "message"),
    [
        ("cross_entropy", [0, 1, 2, 3], (3,), "from 0 to 2.* these are 4"),
        ("cross_entropy", [0, 99], (3,), "99 is out of range"),
        ("cross_entropy", [7, 7], (3,), "7 is out of range"),
        ("cross_entropy", [0, np.nan], (2,), "sample 1 is NaN"),
        ("cross_entropy", ["a", np.nan], (2,), "sample 1 is missing"),
        ("cross_entropy", [0, None], (2,), "none missing"),
        ("cross_entropy", [0, 0.5], (2,), "sample 1 is a fraction"),
        ("cross_entropy", [[1, 1, 0]], (3,), "binary_cross_entropy"),
        ("cross_entropy", [[1, 0]], (3,), r"shape \(1, 2\)"),
        ("cross_entropy", [0, 1], (1,), "two or more classes"),
        (None, [0, 1], (4, 4, 2), "end it in Dense"),
        ("cross_entropy", [0, 1], (4, 4, 2), r"masks have shape \(2,\)"),
        ("cross_entropy", [[[0, 1, 7]]], (1, 3, 2), r"these hold 3: \[0, 1, 7\]"),
        ("cross_entropy", [[[0, 1, 0.5]]], (1, 3, 2), "by the nearest pixel"),
        ("mse", [1.0, 2.0], (2,), r"shape \(2,\)"),
        ("mse", [1.0, 1e300], (1,), "sample 1 is NaN or infinite"),
        ("mse", ["cat"], (1,), "real numbers"),
        ("mse", [1j], (1,), "complex"),
        ("mse", np.ma.masked_equal([1, 2], 2), (1,), "masked"),
        ("cross_entropy", np.ma.masked_equal([0, 1], 1), (2,), "masked"),
        ("cross_entropy", [1e30, 1e31], (2,), "too large"),
        ("bce", [[0, 2]], (2,), "between 0 and 1"),
        ("cros_entropy", [0], (2,), "Did you mean 'cross_entropy'"),
    ],
)
def test_wrong_targets_are_refused_with_the_cause(loss, y, shape, message):
    with pytest.raises(ValueError, match=message):
        encoded(loss, y, shape)


def test_a_label_unknown_to_the_model_is_named():
    with pytest.raises(ValueError, match="'fox' is not among"):
        encoded(None, ["cat", "dog"], (2,))[0].encode(["cat", "fox"])


@dataclass(frozen=True)
class Counting(Regression):
    name = "counting"

    def decode(self, outputs):
        return super().decode(outputs).round().astype(int).ravel()

    def tallies(self, outputs, targets):
        return {"exact": graph.reduce_sum(abs(outputs - targets) < 0.5, 1)}


def test_a_new_task_needs_only_its_class_and_its_entry(monkeypatch, tmp_path):
    monkeypatch.setitem(TASKS, Counting.name, Counting)
    model = Model([Dense(1)], SHAPE, task="counting")
    history = model.fit(X, Y, epochs=30, batch_size=8, optimizer=SGD(0.05), validation=(X, Y))
    assert history[-1]["exact"] == history[-1]["validation_exact"] == 1
    model.save(tmp_path / "model")
    assert_array_equal(convolt.load(tmp_path / "model").predict(X), Y)


def test_scores_leave_label_smoothing_out():
    plain, smooth = linear(), linear(loss=nn.CrossEntropy(label_smoothing=0.5))
    history = smooth.fit(X, Y, optimizer=SGD(0), validation=(X, Y))
    losses = [*history["loss"], *history["validation_loss"], smooth.evaluate(X, Y).loss]
    assert_allclose(losses, plain.evaluate(X, Y).loss, rtol=1e-5)
    assert smooth.gradients(X, Y)[0] != pytest.approx(plain.gradients(X, Y)[0])


def overlapping(rng, count):
    truth = (rng.random(count) < 0.3).astype(int)
    yes = 1 / (1 + np.exp(-rng.normal(2.0 * truth - 1)))
    return np.stack([1 - yes, yes], axis=1), truth


@pytest.mark.parametrize("aim", [Aim(0.9, None, "cracked"), Aim(None, 0.05, "cracked")])
def test_a_threshold_meets_its_aim_on_new_samples_on_average(aim):
    rng, classes = np.random.default_rng(0), np.array(["good", "cracked"])
    new, truth = overlapping(rng, 5000)
    alarms = np.mean(
        [aim.threshold(classes, *overlapping(rng, 150)).decide(new) for _ in range(400)], 0
    )
    if aim.recall:
        assert 0.9 <= alarms[truth == 1].mean() < 0.93
    else:
        assert 0.035 < alarms[truth == 0].mean() <= 0.05


def test_a_threshold_meets_its_aim_on_new_groups():
    rng, groups, recalls = np.random.default_rng(0), np.arange(12).repeat(30), []
    truth = np.ones(len(groups), int)
    for _ in range(400):
        yes = rng.random(12)[groups]  # Uniform, so that a line at p finds 1 - p of new samples.
        line = Aim(0.9).threshold(np.arange(2), np.stack([1 - yes, yes], axis=1), truth, groups)
        recalls.append(1 - line.probability)
    assert 0.9 <= np.mean(recalls) < 0.95


def test_a_threshold_decides_everywhere_and_ends_with_the_next_fit(tmp_path):
    runtime, model, y = (
        pytest.importorskip("onnxruntime"),
        linear(),
        np.where(Y == 0, "crack", "fine"),
    )
    model.fit(X, y, optimizer=SGD(0))
    plain = model.predict(X)
    model.calibrate(X, y, recall=0.9)
    model.save(tmp_path / "model")
    model = convolt.load(tmp_path / "model")
    answers, scores = model.predict(X), model.evaluate(X, y)
    assert (answers[y == "crack"] == "crack").all() > (plain[y == "crack"] == "crack").all()
    assert_array_equal(model.classes[scores.predicted], answers)
    model.export(tmp_path / "model.onnx")
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    assert_array_equal(session.run(["class"], {"x": np.float32(X / 255)})[0], scores.predicted)
    assert "threshold" in session.get_modelmeta().custom_metadata_map
    model.fit(X, y, optimizer=SGD(0))
    assert_array_equal(model.predict(X), plain)


@pytest.mark.parametrize(
    ("aim", "labels", "message"),
    [
        ({"recall": 0.9}, ["a", "b"] * 20, "--positive 'a' or --positive 'b'"),
        ({"recall": 0.99, "positive": "a"}, ["a", "b"] * 20, "needs 99 .* 'a', and there are 20"),
        ({"false_alarms": 0.01}, ["a"] + ["b"] * 20, "needs 99 .* 'b'"),
        ({"recall": 0.9, "positive": "c"}, ["a", "b"], "one of a, b"),
        ({"recall": 0.9, "false_alarms": 0.1}, ["a", "b"], "each decides the other"),
        ({"recall": 95}, ["a", "b"], "below 1"),
        ({"positive": "a"}, ["a", "b"], "needs a recall"),
    ],
)
def test_an_aim_that_cannot_be_met_is_refused(aim, labels, message):
    with pytest.raises(ValueError, match=message):
        replace(task_for((2,)), labels=("a", "b")).require_aim(labels, None, **aim)


def test_the_frames_of_a_few_videos_cannot_promise_a_recall():
    with pytest.raises(ValueError, match="19 held-back groups of '1', and there are 4"):
        task_for((2,)).require_aim(np.arange(400) % 2, np.arange(400) // 100, recall=0.95)
