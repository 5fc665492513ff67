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
from convolt.graph.window import Pair
from convolt.nn.initializers import Initializer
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
        size = self._output_size(picture_size(x))
        shape = *both(self.size), self.filters // self.groups, self.group_inputs(x) * self.groups
        init = partial(self._first_kernel, self.initializer(scope, self.groups))
        kernel = scope.weight("kernel", shape, init)
        product = graph.conv_transpose(x, kernel, self.window(size), size, self.groups)
        return self.finish(product, scope)

    def _output_size(self, picture: Pair) -> Pair:
        stride, extra = both(self.stride), both(self.output_padding)
        if any(np.greater_equal(extra, 1 if self.padding == "same" else stride)):
            raise GraphError('output_padding must be less than the stride, and 0 with "same"')
        if self.padding == "same":
            return picture[0] * stride[0], picture[1] * stride[1]
        window = self.window(picture)
        height, width = (
            (picture[i] - 1) * stride[i] + window.span(i) - sum(window.padding[i]) + extra[i]
            for i in (0, 1)
        )
        return height, width

    def _first_kernel(self, init: Initializer, rng: np.random.Generator, shape: Shape) -> ArrayLike:
        """Drawn as a kernel of `Conv`, but larger: a stride lets only some taps meet a result."""
        *taps, outputs, inputs = shape
        usual = (*taps, inputs // self.groups, self.filters)
        kernel = np.reshape(init(rng, usual), (*usual[:3], self.groups, outputs))
        gain = 1 if self.init else np.sqrt(np.minimum(taps, self.stride).prod())
        return np.reshape(kernel.swapaxes(2, 4) * gain, shape)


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
