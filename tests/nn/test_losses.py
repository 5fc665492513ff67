import numpy as np
import pytest

from convolt import graph, nn
from convolt.tasks import task_for

SCORES = np.array([[2.0, -1.0, 0.5], [0.0, 3.0, 2.5]])
LOG_P = SCORES - np.log(np.exp(SCORES).sum(1, keepdims=True))
ROWS = np.array([[0.0, 0, 1], [0, 1, 0]])
SOFT = np.array([[0.25, 0.25, 0.5], [0, 0.5, 0.5]])
SMOOTH = nn.CrossEntropy(label_smoothing=0.3, class_weights=[1, 2, 5])


def losses(loss, y, shape=(3,)):
    loss = nn.as_loss(loss)
    table = task_for(shape, loss).encode(y)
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
    softmax, sigmoid = run([task_for((3,), loss).answers(x) for loss in kinds], x=SCORES)
    np.testing.assert_allclose(softmax, np.exp(LOG_P))
    np.testing.assert_allclose(sigmoid, 1 / (1 + np.exp(-SCORES)))


def test_a_column_of_outputs_is_never_broadcast_against_a_row_of_targets(run):
    _, result, table = losses("mse", [1.0, 2.0, 3.0], shape=(1,))
    assert run([result], x=np.array([[1.0], [2.0], [5.0]]), y=table)[0].tolist() == [0, 0, 4]


def test_class_weights_must_be_one_for_each_class():
    with pytest.raises(ValueError, match="class_weights must be 2 numbers"):
        losses(SMOOTH, [0, 1], (2,))
