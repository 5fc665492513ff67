import numpy as np
import pytest

from convolt import graph, nn

SCORES = np.array([[2.0, -1.0, 0.5], [0.0, 3.0, 2.5]])
LOG_P = SCORES - np.log(np.exp(SCORES).sum(1, keepdims=True))
ROWS = np.array([[0.0, 0, 1], [0, 1, 0]])
SOFT = np.array([[0.25, 0.25, 0.5], [0, 0.5, 0.5]])
SMOOTH = nn.CrossEntropy(label_smoothing=0.3, class_weights=[1, 2, 5])


def losses(loss, y, shape=(3,)):
    loss = nn.as_loss(loss)
    table = loss.encode(y, shape, loss.classes(y, shape))
    x, targets = graph.rows("x", shape), graph.rows("y", table.shape[1:], table.dtype.name)
    return x, loss.per_sample(x, targets), table


@pytest.mark.parametrize(
    ("loss", "y", "expected"),
    [
        ("cross_entropy", [2, 1], -(LOG_P * ROWS).sum(1)),
        ("cross_entropy", ROWS, -(LOG_P * ROWS).sum(1)),
        ("cross_entropy", SOFT, -(LOG_P * SOFT).sum(1)),
        (SMOOTH, [2, 1], -(LOG_P * (0.7 * ROWS + 0.1) * [1, 2, 5]).sum(1)),
        ("hinge", [2, 1], [2.5 / 3, 0.5 / 3]),
        ("mse", SOFT, ((SCORES - SOFT) ** 2).mean(1)),
        ("binary_cross_entropy", SOFT, (np.logaddexp(0, SCORES) - SCORES * SOFT).mean(1)),
    ],
)
def test_value_and_gradient(loss, y, expected, run, check_gradients):
    x, result, table = losses(loss, y)
    np.testing.assert_allclose(run([result], x=SCORES, y=table)[0], expected, rtol=1e-6)
    check_gradients(result, [x], {}, x=SCORES, y=table)


@pytest.mark.parametrize(("loss", "expected"), [("cross_entropy", 2e4), ("bce", 2e4 / 3)])
def test_huge_scores_give_finite_losses_and_gradients(loss, expected, run):
    x, result, table = losses(loss, ROWS[:1])
    scores = np.array([[1e4, -1e4, -1e4]])
    value, gradient = run([result, *graph.gradients(result, [x])], x=scores, y=table)
    assert value == pytest.approx(expected)
    np.testing.assert_allclose(gradient * 2e4 / expected, [[1, 0, -1]], atol=1e-6)


def test_probabilities(run):
    x = graph.rows("x", (3,))
    kinds = nn.CrossEntropy(), nn.BinaryCrossEntropy()
    softmax, sigmoid = run([loss.probabilities(x) for loss in kinds], x=SCORES)
    np.testing.assert_allclose(softmax, np.exp(LOG_P))
    np.testing.assert_allclose(sigmoid, 1 / (1 + np.exp(-SCORES)))
    with pytest.raises(ValueError, match="no probabilities"):
        nn.MeanSquaredError().probabilities(x)


def test_a_column_of_outputs_is_never_broadcast_against_a_row_of_targets(run):
    _, result, table = losses("mse", [1.0, 2.0, 3.0], shape=(1,))
    assert run([result], x=np.array([[1.0], [2.0], [5.0]]), y=table)[0].tolist() == [0, 0, 4]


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
    loss, shape = nn.CrossEntropy(), (len(classes),)
    assert repr(loss.classes(y, shape)) == repr(classes)
    table = loss.encode(y, shape, classes)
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
        ("cross_entropy", [0, 1], (4, 4, 2), "end it in Dense"),
        (SMOOTH, [0, 1], (2,), "class_weights must be 2 numbers"),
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
        losses(loss, y, shape)


def test_a_label_unknown_to_the_model_is_named():
    with pytest.raises(ValueError, match="'fox' is not among"):
        nn.CrossEntropy().encode(["cat", "fox"], (2,), ["cat", "dog"])
