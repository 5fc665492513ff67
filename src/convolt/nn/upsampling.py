"""Layers that enlarge pictures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from convolt import graph
from convolt.errors import choice
from convolt.graph import GraphError, Shape, Value
from convolt.graph.resampling import METHODS
from convolt.nn.layers import Conv, Size, both, checked_size, picture_size
from convolt.nn.tracing import Merge, Scope


@dataclass(frozen=True)
class ConvTranspose(Conv):
    """The transpose of a `Conv` with the same settings: from its output's size to its input's.

    With padding "same", the size is multiplied by the stride. The kernel's shape is
    (height, width, filters / groups, input channels).

    Args:
        output_padding: further pixels at the bottom and the right. It is less than the stride.
    """

    _: KW_ONLY
    output_padding: Size = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(output_padding=partial(checked_size, minimum=0))

    def forward(self, x: Value, scope: Scope) -> Value:
        self.group_inputs(x)
        stride, extra = both(self.stride), both(self.output_padding)
        if any(np.greater_equal(extra, 1 if self.padding == "same" else stride)):
            raise GraphError('output_padding must be less than the stride, and 0 with "same"')
        size = (np.multiply(picture_size(x), stride)).tolist()
        window = self.window(size)
        if self.padding != "same":
            for axis in (0, 1):
                overhang = window.span(axis) - stride[axis] - sum(window.padding[axis])
                size[axis] += overhang + extra[axis]

        def initial(rng: np.random.Generator, shape: Shape) -> ArrayLike:
            """Drawn as a kernel of `Conv`. A stride lets only some taps meet each result."""
            *taps, outputs, inputs = shape
            usual = (*taps, inputs // self.groups, self.filters)
            kernel = np.reshape(init(rng, usual), (*usual[:3], self.groups, outputs))
            spread = np.sqrt(np.minimum(taps, stride).prod())
            return np.reshape(kernel.swapaxes(2, 4) * (1 if self.init else spread), shape)

        init = self.initializer(scope, self.groups)
        shape = *window.size, self.filters // self.groups, x.shape[3]
        kernel = scope.weight("kernel", shape, initial)
        return self.finish(graph.conv_transpose(x, kernel, window, tuple(size), self.groups), scope)


@dataclass(frozen=True)
class Upsample(Merge):
    """Enlarges pictures. Called on `[x, other]`, it gives `x` the height and width of `other`.

    Args:
        factor: by how much, if it is called on one value: an integer, or (height, width).
        method: "nearest", "bilinear" or "bicubic", as in PyTorch without `align_corners`.
    """

    factor: Size = 2
    method: str = "nearest"

    def __post_init__(self) -> None:
        self.check(factor=checked_size, method=partial(choice, options=METHODS))

    def forward(self, x: Value, scope: Scope) -> Value:
        (height, width), (down, across) = picture_size(x), both(self.factor)
        return graph.resize(x, (height * down, width * across), self.method)

    def merge(self, values: Sequence[Value], scope: Scope) -> Value:
        if len(values) > 2:
            raise GraphError("it takes pictures, and at most one other value for their new size")
        return graph.resize(values[0], picture_size(values[1]), self.method)
