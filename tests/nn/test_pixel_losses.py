import numpy as np
import pytest

from convolt import graph, nn

SHAPE = 5, 4, 3
WEIGHTS = np.array([0.5, 1, 3])


@pytest.fixture
def tables(rng):
    masks = rng.choice([0, 1, 2, 255], (3, *SHAPE[:2])).astype(np.uint8)
    masks[1], masks[2, 1:] = 255, 255
    return {"x": rng.normal(size=(3, *SHAPE)), "y": masks}


def losses_of(loss, dtype="uint8"):
    return loss.per_sample(graph.rows("x", SHAPE), graph.rows("y", SHAPE[:2], dtype))


def shares_of(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy_is_a_weighted_mean_over_the_labelled_pixels(smoothing, tables, run):
    labelled = tables["y"] != 255
    labels, surprise = tables["y"][labelled], -np.log(shares_of(tables["x"][labelled]))
    wanted = np.eye(3)[labels] * (1 - smoothing) + smoothing / 3
    loss = nn.PixelCrossEntropy(label_smoothing=smoothing, class_weights=WEIGHTS)
    (found,) = run([losses_of(loss)], **tables)
    assert found.mean() == pytest.approx(
        (wanted * WEIGHTS * surprise).sum() / WEIGHTS[labels].sum()
    )


def test_dice_leaves_ignored_pixels_out(tables, run):
    def expected(x, y, spare=1):
        shares, wanted = shares_of(x[y != 255]), np.eye(3)[y[y != 255]]
        both, total = (shares * wanted).sum(0), (shares + wanted).sum(0)
        return 1 - np.mean((2 * both + spare) / (total + spare))

    losses = nn.Dice(), nn.Dice().reported(), nn.PixelCrossEntropy(), nn.PixelCrossEntropy(dice=2)
    dice, alone, plain, both = run(map(losses_of, losses), **tables)
    assert dice.mean() == pytest.approx(expected(**tables, spare=len(dice)))
    np.testing.assert_allclose(alone, list(map(expected, tables["x"], tables["y"])), 1e-6)
    np.testing.assert_allclose(both, plain + 2 * dice)


def test_the_reported_loss_does_not_depend_on_the_batch(tables, run):
    losses = losses_of(nn.PixelCrossEntropy().reported())
    alone = [run([losses], x=tables["x"][[n]], y=tables["y"][[n]])[0].item() for n in range(3)]
    assert run([losses], **tables)[0].tolist() == pytest.approx(alone)
    assert alone[1] == 0


def test_a_batch_without_labels_teaches_nothing(tables, run):
    x, y = graph.rows("x", SHAPE), graph.rows("y", SHAPE[:2], "int32")
    losses = nn.PixelCrossEntropy(dice=1).per_sample(x, y)
    found = run([losses, *graph.gradients(losses, [x])], x=tables["x"], y=np.full((3, 5, 4), -1))
    assert not any(array.any() for array in found)


def test_gradients(tables, check_gradients):
    x, y = graph.rows("x", SHAPE), graph.rows("y", SHAPE[:2], "uint8")
    loss = nn.PixelCrossEntropy(label_smoothing=0.1, class_weights=WEIGHTS, dice=1)
    check_gradients(loss.per_sample(x, y), [x], {}, **tables)
