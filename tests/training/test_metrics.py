import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convolt import Evaluation
from convolt.training.calibration import best_temperature

metrics = pytest.importorskip("sklearn.metrics")


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns(seed):
    rng, classes = np.random.default_rng(seed), np.arange(7)
    probabilities = rng.dirichlet([1, 1, 1, 1, 1, 1, 0.01], 200)  # The last is never predicted,
    truth = rng.integers(1, 7, 200)  # and the first is never true.
    scores, predicted = Evaluation(0, probabilities, truth, classes), probabilities.argmax(axis=1)
    assert scores.accuracy == metrics.accuracy_score(truth, predicted) == scores.top_k(1)
    assert scores.top_k(3) == metrics.top_k_accuracy_score(
        truth, probabilities, k=3, labels=classes
    )
    assert_array_equal(scores.confusion, metrics.confusion_matrix(truth, predicted, labels=classes))
    assert_allclose(
        [scores.precision, scores.recall, scores.f1, scores.support],
        metrics.precision_recall_fscore_support(truth, predicted, labels=classes, zero_division=0),
    )


def test_scores_of_several_labels_equal_scikit_learns():
    rng = np.random.default_rng(0)
    probabilities, truth = rng.random((100, 4)), rng.random((100, 4)) > 0.7
    scores = Evaluation(0, probabilities, truth, np.arange(4))
    assert scores.accuracy == pytest.approx(1 - metrics.hamming_loss(truth, probabilities > 0.5))
    assert_allclose(
        [scores.precision, scores.recall, scores.f1, scores.support],
        metrics.precision_recall_fscore_support(truth, probabilities > 0.5),
    )


@pytest.mark.parametrize("right", [0, 31, 40])
def test_the_interval_is_wilsons(right):
    stats = pytest.importorskip("scipy.stats")
    truth = np.int32(np.arange(40) >= right)
    scores = Evaluation(0, np.tile([0.9, 0.1], (40, 1)), truth, np.arange(2))
    assert_allclose(
        scores.interval, stats.binomtest(right, 40).proportion_ci(method="wilson"), atol=1e-12
    )


def test_ties_do_not_flatter_top_k():
    scores = Evaluation(0, np.full((4, 4), 0.25), np.arange(4), np.arange(4))
    assert [scores.top_k(k) for k in (1, 2, 9)] == [scores.accuracy, 0.5, 1]


def test_class_names_stay_text():
    scores = Evaluation(0.5, np.eye(2), np.arange(2), np.array(["<b>", "猫"]))
    assert "&lt;b&gt;" in scores._repr_html_()
    assert "accuracy 100.00%" in repr(scores)
    assert json.loads(json.dumps(scores.as_dict()))["classes"] == ["<b>", "猫"]


@pytest.mark.parametrize("temperature", [0.4, 3])
def test_calibration_finds_the_temperature_that_made_the_labels(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 5))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert best_temperature(logits * temperature, truth) == pytest.approx(temperature, rel=0.03)


def test_a_small_perfect_set_does_not_make_a_model_certain():
    truth = np.arange(9) % 2
    temperature = best_temperature(np.eye(2)[truth] * 4, truth)
    assert 1 / (1 + np.exp(-4 / temperature)) == pytest.approx(0.95, abs=1e-3)
