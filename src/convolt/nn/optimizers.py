"""Update rules. Their formulas and defaults are PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convolt import graph
from convolt.errors import choice, flag, fraction, invalid, positive, whole
from convolt.graph import Value, matmul, sqrt
from convolt.nn.optimizer import Optimizer, Step, require_known
from convolt.nn.schedules import Schedule
from convolt.nn.tracing import is_within


@dataclass(frozen=True)
class SGD(Optimizer):
    momentum: float = 0.0
    _: KW_ONLY
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(momentum=fraction, nesterov=flag)
        if self.nesterov and not self.momentum:
            raise invalid("SGD: momentum", self.momentum, "above 0 with nesterov=True")

    def update(self, weight: Value, gradient: Value, step: Step) -> Value:
        return weight - step.lr * _with_momentum(gradient, step, self.momentum, self.nesterov)


@dataclass(frozen=True)
class Adam(Optimizer):
    _: KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(betas=_betas, eps=positive)

    def update(self, weight: Value, gradient: Value, step: Step) -> Value:
        mean = step.average("mean", gradient, self.betas[0])
        square = step.average("square", gradient * gradient, self.betas[1])
        deviation = sqrt(square * graph.argument("square_correction")) + self.eps
        return weight - step.lr * graph.argument("mean_correction") * mean / deviation

    def arguments(
        self, steps: NDArray[Any], total: int, per_epoch: int, earlier: int = 0
    ) -> dict[str, NDArray[Any]]:
        # The averages start at zero. Making up for that takes more digits than float32 has.
        arguments = super().arguments(steps, total, per_epoch, earlier)
        for name, beta in zip(("mean_correction", "square_correction"), self.betas, strict=True):
            arguments[name] = 1 / (1 - beta ** arguments["step"])
        return arguments


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, with weight decay that bypasses the averages."""

    decoupled_decay = True
    weight_decay: float = field(default=0.01, kw_only=True)


@dataclass(frozen=True)
class RMSProp(Optimizer):
    lr: float | Schedule = 0.01
    _: KW_ONLY
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(alpha=fraction, eps=positive, momentum=fraction)

    def update(self, weight: Value, gradient: Value, step: Step) -> Value:
        square = step.average("square", gradient * gradient, self.alpha)
        direction = gradient / (sqrt(square) + self.eps)
        return weight - step.lr * _with_momentum(direction, step, self.momentum)


@dataclass(frozen=True)
class AdaGrad(Optimizer):
    lr: float | Schedule = 0.01
    _: KW_ONLY
    eps: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(eps=positive)

    def update(self, weight: Value, gradient: Value, step: Step) -> Value:
        total = step.store("total", step.state("total") + gradient * gradient)
        return weight - step.lr * gradient / (sqrt(total) + self.eps)


@dataclass(frozen=True)
class AdaDelta(Optimizer):
    lr: float | Schedule = 1.0
    _: KW_ONLY
    rho: float = 0.9
    eps: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(rho=fraction, eps=positive)

    def update(self, weight: Value, gradient: Value, step: Step) -> Value:
        square = step.average("square", gradient * gradient, self.rho)
        change = gradient * sqrt((step.state("change") + self.eps) / (square + self.eps))
        step.average("change", change * change, self.rho)
        return weight - step.lr * change


@dataclass(frozen=True)
class Muon(AdamW):
    """Moves each kernel along its orthogonalised Nesterov momentum.

    Vectors, and the layers named in `adam_for`, follow AdamW. A kernel's step has a root mean
    square of about `lr * rms`, so that one rate serves both rules.
    """

    _: KW_ONLY
    momentum: float = 0.95
    iterations: int = 5
    rms: float = 0.2
    adam_for: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(momentum=fraction, iterations=whole, rms=positive, adam_for=_names)
        if self.iterations > 100:
            raise invalid("Muon: iterations", self.iterations, "at most 100")

    def updates(
        self, weights: Mapping[str, Value], gradients: Mapping[str, Value]
    ) -> dict[Value, Value]:
        require_known("Muon: adam_for", self.adam_for, weights)
        return super().updates(weights, gradients)

    def update(self, weight: Value, gradient: Value, step: Step) -> Value:
        if weight.ndim < 2 or any(is_within(step.name, name) for name in self.adam_for):
            return super().update(weight, gradient, step)
        shape = (math.prod(weight.shape[:-1]), weight.shape[-1])
        direction = _with_momentum(gradient, step, self.momentum, nesterov=True)
        orthogonal = _orthogonalise(graph.reshape(direction, shape), self.iterations)
        rate = step.lr * (self.rms * math.sqrt(max(shape)))
        return weight - rate * graph.reshape(orthogonal, weight.shape)


OPTIMIZERS = {
    rule.__name__.lower(): rule for rule in (SGD, Adam, AdamW, RMSProp, AdaGrad, AdaDelta, Muon)
}


def as_optimizer(optimizer: str | Optimizer) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    if not isinstance(optimizer, str):
        raise invalid("optimizer", optimizer, "an optimizer, such as SGD(0.01) or AdamW()")
    return OPTIMIZERS[choice("optimizer", optimizer, OPTIMIZERS)]()


def _with_momentum(direction: Value, step: Step, momentum: float, nesterov: bool = False) -> Value:
    if not momentum:
        return direction
    velocity = step.store("velocity", step.state("velocity") * momentum + direction)
    return direction + velocity * momentum if nesterov else velocity


def _orthogonalise(matrix: Value, iterations: int) -> Value:
    """Bring the singular values near 1, by Keller Jordan's quintic Newton–Schulz iteration."""
    tall = matrix.shape[0] >= matrix.shape[1]  # The Gram matrix is taken on the shorter side.
    matrix = matrix * (1 / (sqrt(graph.reduce_sum(matrix * matrix)) + 1e-7))
    for _ in range(iterations):
        gram = matmul(matrix, matrix, transpose_a=tall, transpose_b=not tall)
        mix = gram * -4.775 + matmul(gram, gram) * 2.0315
        matrix = matrix * 3.4445 + (matmul(matrix, mix) if tall else matmul(mix, matrix))
    return matrix


def _betas(what: str, value: Any) -> tuple[float, ...]:
    if np.shape(value) != (2,):
        raise invalid(what, value, "a pair of numbers")
    return tuple(fraction(what, beta) for beta in value)


def _names(what: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise invalid(what, value, "a list of names")
    return tuple(map(str, value))
