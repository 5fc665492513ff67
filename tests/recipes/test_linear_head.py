import numpy as np
import pytest

from convolt.recipes.linear_head import LinearHead


def blobs(count, width, noise=1.0):
    random = np.random.default_rng(0)
    labels = np.arange(count) % 3
    centres = random.standard_normal((3, width))
    return (centres[labels] + noise * random.standard_normal((count, width)) + 5).astype(
        "f"
    ), labels


def ridge_scores(features, labels, penalty, others):
    """By the textbook's formula, with a bias that is not penalised."""
    features, targets = features.astype(float), np.eye(3)[labels]
    mean, shares = features.mean(axis=0), targets.mean(axis=0)
    centred = features - mean
    scatter = centred.T @ centred + penalty * np.eye(len(mean))
    return (others - mean) @ np.linalg.solve(scatter, centred.T @ (targets - shares)) + shares


@pytest.mark.parametrize("width", [4, 90], ids=["narrow", "wider than long"])
def test_held_scores_are_those_of_fitting_without_the_group(width):
    features, labels = blobs(60, width, noise=3)
    groups = np.random.default_rng(0).permutation(np.r_[np.arange(30), [7] * 20, np.arange(10)])
    head = LinearHead.fit(features, labels, groups * 3)
    penalty = head.penalty * features.var(axis=0).sum()
    whole = ridge_scores(features, labels, penalty, features)
    np.testing.assert_allclose(features @ head.weights + head.bias, whole, atol=1e-3)
    for group in np.unique(groups):
        held = groups == group
        expected = ridge_scores(features[~held], labels[~held], penalty, features[held])
        np.testing.assert_allclose(head.held_scores[held], expected, atol=1e-3)


def test_noisier_features_get_a_larger_penalty():
    clear, noisy = (LinearHead.fit(*blobs(90, 60, noise), np.arange(90)) for noise in (0.3, 8))
    assert noisy.penalty >= 3 * clear.penalty


def test_copies_in_one_group_cannot_vouch_for_each_other():
    features = np.random.default_rng(0).standard_normal((90, 200), np.float32).repeat(3, axis=0)
    labels = (np.arange(90) % 3).repeat(3)
    apart, together = (
        np.mean(LinearHead.fit(features, labels, groups).held_scores.argmax(axis=1) == labels)
        for groups in (np.arange(270), np.arange(270) // 3)
    )
    assert apart > 0.95
    assert together < 0.5


def test_features_that_never_vary_give_the_classes_shares():
    head = LinearHead.fit(np.ones((4, 9), np.float32), np.array([0, 0, 0, 1]), np.arange(4))
    np.testing.assert_allclose(head.bias, [0.75, 0.25])


def test_one_group_is_refused():
    with pytest.raises(ValueError, match="two groups"):
        LinearHead.fit(*blobs(9, 3), np.zeros(9, int))
