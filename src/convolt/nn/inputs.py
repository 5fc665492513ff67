"""What happens to an input inside the graph, before the first layer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convolt import graph
from convolt.errors import invalid, number, positive, whole
from convolt.graph import Shape, Value
from convolt.nn.registry import Component, instance, optional
from convolt.nn.tracing import checked_name


def unit_pixels(pixels: Value) -> Value:
    """`uint8` and `uint16` pixels scaled to 0–1. Floats are taken as they are."""
    if pixels.dtype == "float32":
        return pixels
    return graph.cast(pixels, "float32") * (1 / np.iinfo(pixels.dtype).max)


@dataclass(frozen=True)
class Normalization(Component):
    """`(x - mean) / std`, after pixels are scaled to 0–1. Each is one number, or one a channel."""

    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        self.check(mean=lambda what, x: tuple(number(what, one) for one in np.ravel(x).tolist()))
        self.check(std=lambda what, x: tuple(positive(what, one) for one in np.ravel(x).tolist()))

    def apply(self, x: Value) -> Value:
        mean, std = np.asarray(self.mean), np.asarray(self.std)
        if not {len(mean), len(std)} <= {1, x.shape[-1]}:
            raise invalid("normalization", self, f"for the input's {x.shape[-1]} channels")
        return (x - graph.constant(mean)) * graph.constant(1 / std)


@dataclass(frozen=True)
class InputNode(Component):
    """One input of an architecture. `shape` is that of one sample."""

    name: str
    shape: Shape
    normalization: Normalization | None = None

    def __post_init__(self) -> None:
        self.check(name=checked_name, normalization=optional(instance(Normalization)))
        self.check(shape=lambda _, shape: sample_shape("input_shape", shape))

    @property
    def reference(self) -> str:
        """How nodes name it among their sources. No layer can have such a name."""
        return f"input:{self.name}"

    def prepare(self, x: Value) -> Value:
        with graph.labelled("input"):
            return (
                self.normalization.apply(unit_pixels(x)) if self.normalization else unit_pixels(x)
            )


def sample_shape(what: str, shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not 1 <= len(sizes) <= 3:
        raise invalid(what, shape, "one sample's, such as (height, width, channels)")
    return tuple(whole(f"each size of {what}", size) for size in sizes)
