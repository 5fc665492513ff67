import numpy as np
import pytest

from convolt.recipes.ridge import Block, Goal, Ridge


def problem(count=60):
    """The first block tells the class. The second tells only the group."""
    rng, groups = np.random.default_rng(0), np.r_[np.arange(count - 20) // 4, 99 + np.arange(20)]
    targets = np.eye(3, dtype="f")[groups % 3]
    useful = targets @ rng.normal(size=(3, 10)) + rng.normal(size=(count, 10))
    features = np.hstack([useful, rng.normal(size=(200, 40))[groups]]).astype("f") + 5
    goal = Goal(targets, rng.uniform(0.5, 2, count).astype("f"), groups, groups % 3)
    return features, Ridge(features, [Block(10), Block(40)], goal)


def test_the_block_that_serves_other_groups_gets_the_weight():
    _, ridge = problem(200)
    useful, useless, _ = ridge.weighting(ridge.rows).weights
    assert useful > 5 * useless


def test_the_error_is_that_of_fitting_without_each_group():
    features, ridge = problem()
    goal, (weights, unexplained) = ridge.goal, ridge.weighting(ridge.rows)
    errors = np.zeros(len(features))
    for held in goal.groups == np.unique(goal.groups)[:, None]:
        scores = ridge.head(np.flatnonzero(~held), weights)(features[held])
        errors[held] = np.square(scores - goal.targets[held]).sum(axis=1)
    variances = np.square(goal.targets - goal.mean).sum(axis=1)
    assert unexplained == pytest.approx(goal.factors @ errors / (goal.factors @ variances), 0.01)


def test_the_head_for_many_rows_is_the_same_head():
    features, ridge = problem()
    weights = ridge.weighting(ridge.rows).weights
    few, many = ridge.head(ridge.rows, weights), ridge.head_of_all(features, ridge.goal, weights)
    np.testing.assert_allclose(many(features), few(features), atol=0.01)
