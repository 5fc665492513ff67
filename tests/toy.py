"""A small task and two small networks. Tests share them, so that little is compiled."""

import numpy as np

from convolt import BatchNorm, Conv, Dense, Dropout, MaxPool, Model

SHAPE = (6, 6, 1)


def stripes(count=48, seed=0):
    """Noisy pictures with a bright band at one of three heights, and which it is."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(count) % 3
    band = np.arange(6)[None, :, None, None] // 2 == y[:, None, None, None]
    return (rng.integers(0, 100, (count, *SHAPE)) + 150 * band).astype(np.uint8), y


def linear(**options):
    return Model([Dense(3)], SHAPE, **options)


def convnet(**options):
    layers = [Conv(4, 3), BatchNorm(activation="relu"), MaxPool(2), Dropout(0.2), Dense(3)]
    return Model(layers, SHAPE, **options)


def same_weights(one, other):
    return all(np.array_equal(array, other[name]) for name, array in one.items())


def arrows(count=96, side=16, seed=0):
    """Noisy arrowheads at random places, which point left (0) or right (1)."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(count) % 2
    row, column = np.mgrid[:side, :side] * 16 / side
    top, left = rng.uniform(6, 10, (2, count, 1, 1))
    ahead = (column - left) * (2 * y[:, None, None] - 1)
    lit = (abs(ahead + abs(row - top) - 2) < 1.2) & (abs(row - top) < 5)
    return (rng.integers(0, 80, lit.shape) + 160 * lit).astype(np.uint8)[..., None], y


def dots(count=96, side=16, seed=0):
    """Noisy pictures with a dot at a random height, in one of two places a 16th of a side apart."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(count) % 2
    row, column = np.mgrid[:side, :side] * 16 / side
    top, left = rng.uniform(6, 10, (count, 1, 1)), 7 + y[:, None, None]
    lit = np.hypot(row - top, column - left) < 2
    return (rng.integers(0, 80, lit.shape) + 160 * lit).astype(np.uint8)[..., None], y


def fitted_tasks(**placement):
    """A briefly trained model of each task but classification."""
    x, y = stripes(21)
    numbers = np.c_[1000 + 50 * y, x.mean(axis=(1, 2, 3))]
    given = {
        "segmentation": (Conv(2, 3), x[..., 0] > x.mean()),
        "multilabel": (Dense(2), np.c_[y > 0, y == 1]),
        "regression": (Dense(2), numbers),
    }
    models = {}
    for task, (layer, targets) in given.items():
        models[task] = Model([layer], SHAPE, task=task, **placement)
        models[task].fit(x, targets, epochs=2, batch_size=5, optimizer="sgd", validation=0.2)
    return models
