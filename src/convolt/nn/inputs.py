"""What happens to an input inside the graph, before the first layer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from convolt import graph
from convolt.errors import choice, flag, invalid, number, positive, whole
from convolt.graph import Shape, Value
from convolt.graph.leaves import Rows
from convolt.graph.value import ancestors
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
    _: KW_ONLY
    bgr: bool = False
    """Whether the channels are then reversed. The mean and deviation are in the order of RGB."""

    def __post_init__(self) -> None:
        self.check(bgr=flag)
        self.check(mean=lambda what, x: tuple(number(what, one) for one in np.ravel(x).tolist()))
        self.check(std=lambda what, x: tuple(positive(what, one) for one in np.ravel(x).tolist()))

    def apply(self, x: Value) -> Value:
        mean, std = np.asarray(self.mean), np.asarray(self.std)
        if not {len(mean), len(std)} <= {1, x.shape[-1]}:
            raise invalid("normalization", self, f"for the input's {x.shape[-1]} channels")
        x = (x - graph.constant(mean)) * graph.constant(1 / std)
        return graph.resample(x, -1, np.arange(x.shape[-1])[::-1]) if self.bgr else x


@dataclass(frozen=True)
class UnknownNormalization(Normalization):
    """That of an imported network. Floats pass as they are; pixels would give wrong answers."""

    def apply(self, x: Value) -> Value:
        return x


CONVENTIONS = {
    "imagenet": Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "inception": Normalization(0.5, 0.5),
    "clip": Normalization(
        (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    ),
    "caffe": Normalization((123.68 / 255, 116.779 / 255, 103.939 / 255), 1 / 255, bgr=True),
    "0-1": Normalization(),
    "0-255": Normalization(0, 1 / 255),
}


@dataclass(frozen=True)
class InputNode(Component):
    """One input of an architecture. `shape` is that of one sample."""

    name: str
    shape: Shape
    normalization: Normalization | None = None

    def __post_init__(self) -> None:
        self.check(name=checked_name, normalization=optional(_normalization))
        self.check(shape=lambda _, shape: sample_shape("input_shape", shape))

    @property
    def reference(self) -> str:
        """How nodes name it among their sources. No layer can have such a name."""
        return f"input:{self.name}"

    @property
    def takes_pixels(self) -> bool:
        return not isinstance(self.normalization, UnknownNormalization)

    def require_normalization(self) -> None:
        if not self.takes_pixels:
            raise ValueError(
                "the ONNX file does not say how pictures are prepared for it. Name a convention "
                f"({', '.join(CONVENTIONS)}) with --normalization imagenet, or give the mean and "
                "deviation of pixels of 0–1, as in --normalization 0.5,0.5,0.5/0.2,0.2,0.2. In "
                'Python, load it with normalization="imagenet" or Normalization(mean, std)'
            )

    def prepare(self, x: Value) -> Value:
        if any(isinstance(y.op, Rows) and y.dtype != "float32" for y in ancestors([x])):
            self.require_normalization()
        with graph.labelled("input"):
            return (
                self.normalization.apply(unit_pixels(x)) if self.normalization else unit_pixels(x)
            )


def _normalization(what: str, value: object) -> object:
    if isinstance(value, str):
        return CONVENTIONS[choice(what, value, CONVENTIONS)]
    return instance(Normalization)(what, value)


def sample_shape(what: str, shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    if not 1 <= len(sizes) <= 3:
        raise invalid(what, shape, "one sample's, such as (height, width, channels)")
    return tuple(whole(f"each size of {what}", size) for size in sizes)
