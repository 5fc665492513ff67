"""What all optimizers share: clipping, weight decay, rates, and the state between steps."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from numpy.typing import NDArray

from convolt import graph
from convolt.errors import flag, invalid, not_negative, positive, suggestion
from convolt.graph import Value
from convolt.nn.registry import Component, optional
from convolt.nn.schedules import Constant, Schedule
from convolt.nn.tracing import is_within

STATE_PREFIX = "optimizer/"
"""How the names of an optimizer's variables begin. All are float32, and start as zeros."""


@dataclass
class Step:
    """What an update rule may ask for, about one weight."""

    name: str
    weight: Value
    lr: Value
    updates: dict[Value, Value] = field(default_factory=dict)

    @property
    def number(self) -> Value:
        """How many steps the optimizer has taken, counting this one."""
        return graph.argument("step")

    def state(self, name: str) -> Value:
        """What `store` kept in the step before: at first, zeros in the shape of the weight."""
        return graph.variable(f"{STATE_PREFIX}{self.name}/{name}", self.weight.shape)

    def store(self, name: str, value: Value) -> Value:
        self.updates[self.state(name)] = value
        return value

    def average(self, name: str, value: Value, decay: float) -> Value:
        """Update a moving average, and give it."""
        return self.store(name, self.state(name) * decay + value * (1 - decay))


@dataclass(frozen=True)
class Optimizer(Component):
    """The settings of an update rule. The model keeps its state.

    `clip_value` bounds each element of the gradients, and then `clip_norm` their joint length.
    `decay_vectors=False` spares biases and batch norms from weight decay. `lr_multipliers` maps
    names of layers or weights to factors of the rate; the most specific name counts.
    """

    decoupled_decay: ClassVar[bool] = False
    """Whether decay shrinks the weight directly, rather than joining the gradient."""

    lr: float | Schedule = 1e-3
    _: KW_ONLY
    weight_decay: float = 0.0
    decay_vectors: bool = True
    clip_norm: float | None = None
    clip_value: float | None = None
    lr_multipliers: Mapping[str, float] | Iterable[tuple[str, float]] = ()

    def __post_init__(self) -> None:
        self.check(lr=_rate, weight_decay=not_negative, decay_vectors=flag)
        self.check(clip_norm=optional(positive), clip_value=optional(positive))
        self.check(lr_multipliers=_multipliers)

    @abstractmethod
    def update(self, weight: Value, gradient: Value, step: Step) -> Value:
        """The weight's new value."""

    def updates(
        self, weights: Mapping[str, Value], gradients: Mapping[str, Value]
    ) -> dict[Value, Value]:
        """New values for the weights that have a gradient, and for the optimizer's state."""
        multipliers = dict(self.lr_multipliers)
        require_known(f"{type(self).__name__}: lr_multipliers", multipliers, weights)
        updates: dict[Value, Value] = {}
        for name, gradient in self._clipped(gradients).items():
            weight, lr = weights[name], graph.argument("lr")
            if owners := [owner for owner in multipliers if is_within(name, owner)]:
                lr = lr * multipliers[max(owners, key=len)]
            step = Step(name, weight, lr)
            with graph.labelled(name.rpartition(".")[0]):
                updates[weight] = self.update(*self._decayed(gradient, step), step)
            updates |= step.updates
        return updates

    def arguments(
        self, steps: NDArray[Any], total: int, per_epoch: int, earlier: int = 0
    ) -> dict[str, NDArray[Any]]:
        """The run-time arguments for these steps, counted from 0, of a run of `total` steps.

        `earlier` is the number of steps that the optimizer's state had seen before the run.
        """
        schedule = self.lr if isinstance(self.lr, Schedule) else Constant(self.lr)
        return {"lr": schedule.rates(steps, total, per_epoch), "step": steps + (earlier + 1.0)}

    def _clipped(self, gradients: Mapping[str, Value]) -> Mapping[str, Value]:
        if bound := self.clip_value:
            gradients = {
                name: graph.minimum(graph.maximum(gradient, -bound), bound)
                for name, gradient in gradients.items()
            }
        if self.clip_norm:
            squares = sum((graph.reduce_sum(g * g) for g in gradients.values()), graph.constant(0))
            factor = graph.minimum(self.clip_norm / (graph.sqrt(squares) + 1e-6), 1)
            gradients = {name: gradient * factor for name, gradient in gradients.items()}
        return gradients

    def _decayed(self, gradient: Value, step: Step) -> tuple[Value, Value]:
        weight = step.weight
        if not self.weight_decay or (weight.ndim < 2 and not self.decay_vectors):
            return weight, gradient
        if self.decoupled_decay:
            return weight * (1 - step.lr * self.weight_decay), gradient
        return weight, gradient + weight * self.weight_decay


def require_known(what: str, names: Iterable[str], weights: Collection[str]) -> None:
    for name in names:
        if not any(is_within(weight, name) for weight in weights):
            near = suggestion(name, [*weights, *(weight.partition(".")[0] for weight in weights)])
            raise ValueError(
                f"{what} names {name!r}, which is no layer or weight in training{near}"
            )


def _rate(what: str, value: object) -> float | Schedule:
    if callable(value):
        raise invalid(what, value, "a number or a Schedule, such as Cosine(0.01)")
    return value if isinstance(value, Schedule) else not_negative(what, value)


def _multipliers(what: str, value: Any) -> tuple[tuple[str, float], ...]:
    try:
        factors = dict(value)
    except (TypeError, ValueError):
        raise invalid(what, value, "a mapping from names to factors") from None
    return tuple((str(name), not_negative(what, factor)) for name, factor in factors.items())
