import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convolt.tasks.calibration import best_temperature
from convolt.tasks.classification import ClassificationEvaluation
from convolt.tasks.multilabel import MultilabelEvaluation
from convolt.tasks.regression import RegressionEvaluation

metrics = pytest.importorskip("sklearn.metrics")


def evaluation(loss, probabilities, truth, classes, groups=None):
    if truth.ndim == 1:
        return ClassificationEvaluation(loss, probabilities, truth, groups, classes)
    return MultilabelEvaluation(
        loss, probabilities, truth, groups, classes, np.full(len(classes), 0.5)
    )


def measured(answers, truth, groups=None):
    return RegressionEvaluation(0, answers, truth, groups, [0], None)


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns(seed):
    rng, classes = np.random.default_rng(seed), np.arange(7)
    probabilities = rng.dirichlet([1, 1, 1, 1, 1, 1, 0.01], 200)  # The last is never predicted,
    truth = rng.integers(1, 7, 200)  # and the first is never true.
    scores, predicted = evaluation(0, probabilities, truth, classes), probabilities.argmax(axis=1)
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
    scores = evaluation(0, probabilities, truth, np.arange(4))
    assert scores.accuracy == pytest.approx(1 - metrics.hamming_loss(truth, probabilities > 0.5))
    assert_allclose(
        [scores.precision, scores.recall, scores.f1, scores.support],
        metrics.precision_recall_fscore_support(truth, probabilities > 0.5),
    )


@pytest.mark.parametrize("right", [0, 31, 40])
def test_the_interval_is_wilsons(right):
    stats = pytest.importorskip("scipy.stats")
    truth = np.int32(np.arange(40) >= right)
    scores = evaluation(0, np.tile([0.9, 0.1], (40, 1)), truth, np.arange(2))
    assert_allclose(
        scores.interval, stats.binomtest(right, 40).proportion_ci(method="wilson"), atol=1e-12
    )


def test_ties_do_not_flatter_top_k():
    scores = evaluation(0, np.full((4, 4), 0.25), np.arange(4), np.arange(4))
    assert [scores.top_k(k) for k in (1, 2, 9)] == [scores.accuracy, 0.5, 1]


def test_class_names_stay_text():
    scores = evaluation(0.5, np.eye(2), np.arange(2), np.array(["<b>", "猫"]))
    assert "&lt;b&gt;" in scores._repr_html_()
    assert "accuracy 100.00%" in repr(scores)
    assert json.loads(json.dumps(scores.as_dict()))["classes"] == ["<b>", "猫"]


@pytest.mark.parametrize("temperature", [0.4, 3])
def test_calibration_finds_the_temperature_that_made_the_labels(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 5))
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert best_temperature(logits * temperature, truth, len(truth)) == pytest.approx(
        temperature, rel=0.03
    )


@pytest.mark.parametrize(("count", "low", "high"), [(2, 0.97, 0.99), (3000, 0.999, 0.9999)])
def test_few_samples_change_confidence_little_and_none_make_it_certain(count, low, high):
    truth = np.arange(count) % 2
    temperature = best_temperature(np.eye(2)[truth] * 4, truth, count)
    assert low < 1 / (1 + np.exp(-4 / temperature)) < high


@pytest.mark.parametrize("count", [2, 4])
def test_areas_and_balanced_accuracy_equal_scikit_learns(count):
    rng = np.random.default_rng(0)
    truth = rng.choice(count, 300, p=np.arange(1, count + 1) / sum(range(count + 1)))
    votes = rng.integers(1, 5, (300, count)) + np.eye(count)[truth]  # With many ties.
    probabilities, rows = votes / votes.sum(1, keepdims=True), np.eye(count, dtype=bool)[truth]
    scores, tags = (evaluation(0, probabilities, y, np.arange(count)) for y in (truth, rows))
    assert scores.auc == pytest.approx(metrics.roc_auc_score(rows, probabilities))
    precision = pytest.approx(metrics.average_precision_score(rows, probabilities))
    assert scores.mean_average_precision == precision == tags.mean_average_precision
    assert scores.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(truth, scores.predicted)
    )


def test_the_baselines_are_the_scores_of_one_fixed_answer():
    truth = np.repeat([0, 1, 2], [10, 70, 20])
    fixed = evaluation(0, np.tile([0.1, 0.7, 0.2], (100, 1)), truth, np.arange(3))
    mean = measured(np.full((100, 1), truth.mean()), truth[:, None])
    for score in [*fixed.scores.values(), *mean.scores.values()]:
        assert score.value == pytest.approx(score.baseline)


def frames(rng, videos, length):
    """The frames of a video have one class, and nearly the same probabilities."""
    groups = np.arange(videos).repeat(length)
    truth = (np.arange(videos) % 3 == 0).astype(int)
    logits = rng.normal(1.5 * truth - 0.75)[groups] + rng.normal(0, 0.2, len(groups))
    yes = 1 / (1 + np.exp(-logits))
    return np.stack([1 - yes, yes], axis=1), truth[groups], np.arange(2), groups


@pytest.mark.parametrize("length", [1, 12])
def test_intervals_hold_the_true_scores_as_often_as_they_say(length):
    rng = np.random.default_rng(0)
    true = evaluation(0, *frames(rng, 60_000, 1)).scores
    trials = [evaluation(0, *frames(rng, 45, length)).scores for _ in range(300)]
    for name, (value, *_) in true.items():
        low, high = np.array([scores[name].interval for scores in trials]).T
        assert 0.92 <= np.mean((low <= value) & (value <= high)) < 0.998, name


def test_copies_narrow_no_interval_even_of_a_perfect_score():
    for truth in (np.arange(20) % 2, np.arange(20) % 2 * (np.arange(20) > 5)):
        probabilities, rows = np.eye(2)[np.arange(20) % 2], np.arange(20).repeat(30)
        once = evaluation(0, probabilities, truth, np.arange(2))
        often = evaluation(0, probabilities[rows], truth[rows], np.arange(2), rows)
        assert_allclose(often.interval, once.interval, atol=0.025)
        assert "600 samples in 20 groups" in repr(often)


@pytest.mark.parametrize("rare", [1, 3])
def test_intervals_allow_for_a_class_that_lies_in_few_groups(rare):
    rng, groups, held = np.random.default_rng(0), np.arange(40).repeat(20), []
    truth = (groups < rare).astype(int)
    for _ in range(200):
        right = rng.random(len(groups)) < rng.beta(1, 0.4, 40)[groups]
        answers = np.eye(2)[np.where(right, truth, 1 - truth)]
        scores = evaluation(0, answers, truth, np.arange(2), groups).scores
        intervals = (scores[name].interval for name in ("balanced_accuracy", "auc"))
        held.append([low <= 1 / 1.4 <= high for low, high in intervals])
    assert np.mean(held, axis=0).min() >= 0.92


@pytest.mark.parametrize("count", [2, 3, 5, 40])
def test_the_interval_of_a_mean_error_is_students(count):
    stats, errors = pytest.importorskip("scipy.stats"), 100.0 + np.arange(count)
    score = measured(errors, 0 * errors).scores["mean_absolute_error"]
    wanted = stats.ttest_1samp(errors, 0).confidence_interval()
    assert_allclose(np.diff(score.interval), np.diff(wanted), rtol=0.01)


def test_one_group_does_not_bound_a_mean_error():
    scores = measured(np.arange(9.0), np.zeros(9), np.zeros(9, int))
    assert scores.as_dict()["intervals"] == {"mean_absolute_error": [0, None]}


def test_samples_of_one_class_have_no_curve():
    scores = evaluation(0, np.eye(2), np.zeros(2, int), np.arange(2))
    assert json.loads(json.dumps(scores.as_dict(), allow_nan=False))["auc"] is None
