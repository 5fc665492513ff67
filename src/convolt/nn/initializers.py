"""Initial weights. A kernel's last axis is its outputs, and the one before it its inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convolt.graph import Shape

Initializer: TypeAlias = "Callable[[np.random.Generator, Shape], ArrayLike]"


def _uniform(rng: np.random.Generator, shape: Shape, variance: float) -> NDArray[np.float32]:
    values = rng.random(shape, np.float32)
    values -= 0.5
    values *= math.sqrt(12 * variance)
    return values


def lecun(rng: np.random.Generator, shape: Shape) -> NDArray[np.float32]:
    """Keeps the variance of a signal."""
    return _uniform(rng, shape, 1 / math.prod(shape[:-1]))


def he(rng: np.random.Generator, shape: Shape) -> NDArray[np.float32]:
    """Doubles it, to make up for a rectifier."""
    return _uniform(rng, shape, 2 / math.prod(shape[:-1]))


def glorot(rng: np.random.Generator, shape: Shape) -> NDArray[np.float32]:
    """Halfway between keeping the variance of the signal and that of its gradient."""
    return _uniform(rng, shape, 2 / (math.prod(shape[:-2]) * sum(shape[-2:])))


def small(rng: np.random.Generator, shape: Shape) -> NDArray[np.float32]:
    """PyTorch's default. Before a batch norm, a smaller kernel learns faster."""
    return _uniform(rng, shape, 1 / (3 * math.prod(shape[:-1])))


def zeros(rng: np.random.Generator, shape: Shape) -> NDArray[np.float32]:
    return np.zeros(shape, np.float32)


def identity(rng: np.random.Generator, shape: Shape, groups: int = 1) -> NDArray[np.float32]:
    """Each group's first outputs copy its inputs. Any further outputs start small and random."""
    *window, inputs, outputs = shape
    kernel = small(rng, shape).reshape(*window, inputs, groups, -1)
    copied = min(inputs, outputs // groups)
    kernel[..., :copied] = 0
    centre = kernel[tuple((size - 1) // 2 for size in window)]
    centre[range(copied), :, range(copied)] = 1
    return kernel.reshape(shape)


INITIALIZERS: dict[str, Initializer] = {
    rule.__name__: rule for rule in (he, lecun, glorot, small, zeros, identity)
}
