"""Learning-rate schedules. They run in NumPy, so a new one compiles nothing.

A schedule spans one call of `fit`.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convolt.errors import fraction, not_negative, positive, whole
from convolt.nn.registry import Component

Floats: TypeAlias = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Schedule(Component):
    """Rises to `lr` during the first `warmup` share of the steps, then follows `decay`."""

    lr: float
    _: KW_ONLY
    warmup: float = 0.0

    def __post_init__(self) -> None:
        self.check(lr=not_negative, warmup=fraction)

    @abstractmethod
    def decay(self, progress: Floats, epoch: NDArray[Any]) -> Floats:
        """The share of `lr`. `progress` runs from 0 to 1 after the warm-up; `epoch` from 0."""

    def rates(self, steps: NDArray[Any], total: int, per_epoch: int) -> Floats:
        """The rate at each of these steps, counted from 0, in a run of `total` steps."""
        rising = int(self.warmup * total)
        progress = np.clip((steps - rising) / (total - rising), 0, 1)
        shares = self.decay(progress, steps // per_epoch)
        return self.lr * np.where(steps < rising, self.rise((steps + 1) / (rising + 1)), shares)

    def rise(self, progress: Floats) -> Floats:
        return progress


@dataclass(frozen=True)
class Constant(Schedule):
    def decay(self, progress: Floats, epoch: NDArray[Any]) -> Floats:
        return np.ones_like(progress)


@dataclass(frozen=True)
class StepDecay(Schedule):
    """Multiplies the rate by `factor` after every `every` epochs."""

    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(every=whole, factor=positive)

    def decay(self, progress: Floats, epoch: NDArray[Any]) -> Floats:
        return np.asarray(self.factor ** (epoch // self.every))


@dataclass(frozen=True)
class LinearDecay(Schedule):
    """Falls in a straight line to zero."""

    def decay(self, progress: Floats, epoch: NDArray[Any]) -> Floats:
        return 1 - progress


@dataclass(frozen=True)
class Cosine(Schedule):
    """Falls along half a cosine wave to zero."""

    def decay(self, progress: Floats, epoch: NDArray[Any]) -> Floats:
        return _falling_wave(progress)


@dataclass(frozen=True)
class OneCycle(Cosine):
    """Rises along a cosine from a 25th of `lr`, then falls along another to zero."""

    warmup: float = field(default=0.3, kw_only=True)

    def rise(self, progress: Floats) -> Floats:
        return 1 - (1 - 1 / 25) * _falling_wave(progress)


def _falling_wave(progress: Floats) -> Floats:
    return np.asarray((1 + np.cos(np.pi * progress)) / 2)
