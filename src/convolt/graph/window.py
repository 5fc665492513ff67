"""The geometry that convolution and pooling share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from convolt.graph.value import GraphError, Shape, Value, format_shape, require_float

Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = Literal["same", "valid"] | Pair | tuple[Pair, Pair]


@dataclass(frozen=True)
class Window:
    """A window that slides over height and width. `padding` is ((top, bottom), (left, right))."""

    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))

    def __post_init__(self) -> None:
        counts = (*self.size, *self.stride, *self.dilation)
        pads = (*self.padding[0], *self.padding[1])
        whole = len(counts) == 6 and len(pads) == 4 and all(type(n) is int for n in counts + pads)
        if not whole or min(counts) < 1 or min(pads) < 0:
            raise GraphError(f"{self} needs pairs of positive integers, and no negative padding")

    @classmethod
    def over(
        cls, picture: Pair, size: Pair, stride: Pair, dilation: Pair, padding: Padding
    ) -> Window:
        """The window for a picture of this height and width, with its padding worked out."""

        def pads(axis: int) -> Pair:
            if padding == "valid":
                return 0, 0
            if padding != "same":
                own = padding[axis]
                return own if isinstance(own, tuple) else (own, own)
            last_start = (picture[axis] - 1) // stride[axis] * stride[axis]
            total = max(0, last_start + cls(size, stride, dilation).span(axis) - picture[axis])
            return total // 2, total - total // 2

        return cls(size, stride, dilation, (pads(0), pads(1)))

    def span(self, axis: int) -> int:
        return self.dilation[axis] * (self.size[axis] - 1) + 1

    def backward_padding(self, axis: int) -> Pair:
        """That of the convolution which gives the input gradient. It may be negative."""
        before, after = self.padding[axis]
        return self.span(axis) - 1 - before, self.span(axis) - 1 - after

    def positions(self, axis: int, length: int) -> int:
        """How many places the window takes along an axis of this length."""
        return (length + sum(self.padding[axis]) - self.span(axis)) // self.stride[axis] + 1

    def met(self, axis: int, size: int) -> list[range]:
        """For each tap of a window of stride 1, the places at which it lies inside the picture."""
        shifts = (
            tap * self.dilation[axis] - self.padding[axis][0] for tap in range(self.size[axis])
        )
        return [range(max(-x, 0), min(size - x, self.positions(axis, size))) for x in shifts]

    def unread(self, axis: int, length: int) -> int:
        """How many pixels, padding included, lie beyond the window's last place."""
        return (length + sum(self.padding[axis]) - self.span(axis)) % self.stride[axis]

    def output_shape(self, x: Value, channels: int | None = None) -> Shape:
        require_float("a sliding window", x)
        if x.ndim != 4 or not x.batched:
            raise GraphError(f"expected pictures (N, H, W, C), not {format_shape(x.shape)}")
        height, width = self.positions(0, x.shape[1]), self.positions(1, x.shape[2])
        if min(height, width) < 1:
            raise GraphError(
                f"a {self.span(0)}×{self.span(1)} window does not fit "
                f"a {x.shape[1]}×{x.shape[2]} input"
            )
        return x.shape[0], height, width, channels or x.shape[3]
