"""A fused loop while it can still grow.

A loop runs over the elements of its values in their flat order, so a reshape is no work. Its values
may therefore differ in shape, as long as one set of axes can index them all.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, repeat
from typing import NamedTuple

from convolt.backends.cpu.ir.calls import Buffer, Call
from convolt.backends.cpu.ir.sizes import Extent, offset_of, strides_of, unravel
from convolt.backends.cpu.kernels.loop import Access, Apply, Loop, Number, Store
from convolt.graph import Shape, Value
from convolt.graph.leaves import Constant
from convolt.graph.pointwise import Cast, Pointwise


class View(NamedTuple):
    """An array within a buffer. Axes of size 1 have stride 0, so that they broadcast."""

    buffer: Buffer
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, buffer: Buffer, shape: Shape) -> View:
        return cls(buffer, 0, strides_of(shape)).within(shape)

    def moved(self, axis: int, distance: int) -> View:
        return self._replace(offset=self.offset + distance * self.strides[axis])

    def within(self, shape: Shape, steps: Iterable[int] = repeat(1)) -> View:
        """The slice that has this shape, and takes such steps along each axis."""
        axes = zip(shape, self.strides, steps, strict=False)
        return self._replace(strides=tuple(stride * step * (n != 1) for n, stride, step in axes))


class _Shaped(NamedTuple):
    """A view, broadcast to one of the loop's shapes."""

    view: View
    shape: Shape

    def stride(self, flat: int) -> int:
        """How far the view moves when the loop moves on by so many elements."""
        place = unravel(flat, self.shape)
        return offset_of(place[len(place) - len(self.view.strides) :], self.view.strides)


def share_axes(shapes: Iterable[Shape]) -> bool:
    """Whether splitting axes can make all shapes equal: true of (24,) and (4, 6), not of (6, 4)."""
    return all(outer % inner == 0 for inner, outer in pairwise(_all_strides(shapes)))


def _all_strides(shapes: Iterable[Shape]) -> list[int]:
    return sorted({stride for shape in shapes for stride in strides_of(shape)})


@dataclass(eq=False)
class LoopBuilder:
    shape: Shape
    label: str
    shapes: set[Shape] = field(default_factory=set)
    values: dict[Value, int] = field(default_factory=dict)
    """The instruction that gives each value that is as large as the loop."""
    instructions: dict[_Shaped | Number | Apply, int] = field(default_factory=dict)
    stores: list[tuple[int, _Shaped, str | None]] = field(default_factory=list)

    def add(self, nodes: Sequence[Value], views: Mapping[Value, View]) -> None:
        """Add values, inputs first. Those with a view are loaded, and the others computed."""
        for node in nodes:
            if node not in self.values:
                self.shapes.add(node.shape)
                self.values[node] = self._operand(node, node.shape, views)

    def _operand(self, node: Value, shape: Shape, views: Mapping[Value, View]) -> int:
        instruction: _Shaped | Number | Apply
        match node.op:
            case _ if node in self.values:
                return self.values[node]
            case _ if node in views:
                instruction = _Shaped(views[node], shape)
            case Constant() as constant:
                instruction = Number(constant.data, node.dtype)
            case Pointwise(function) | Cast(function):
                operands = tuple(self._operand(x, shape, views) for x in node.inputs)
                instruction = Apply(function, operands)
            case _:  # A reshape or a broadcast changes only how the operand is indexed.
                return self._operand(node.inputs[0], shape, views)
        return self.instructions.setdefault(instruction, len(self.instructions))

    def store(self, node: Value, view: View, reduction: str | None = None) -> None:
        self.stores.append((self.values[node], _Shaped(view, node.shape), reduction))

    def finish(self) -> Call:
        axes = self._axes()
        inputs: list[Buffer] = []
        outputs: list[Buffer] = []

        def access(x: _Shaped, buffers: list[Buffer], first: int) -> Access:
            if x.view.buffer not in buffers:
                buffers.append(x.view.buffer)
            strides = tuple(x.stride(flat) * (size != 1) for size, flat in axes)
            return Access(first + buffers.index(x.view.buffer), x.view.offset, strides)

        body = (access(x, inputs, 0) if isinstance(x, _Shaped) else x for x in self.instructions)
        stores = (Store(n, access(x, outputs, len(inputs)), how) for n, x, how in self.stores)
        loop = Loop(tuple(Extent.of(size) for size, _ in axes), tuple(body), tuple(stores))
        return Call(loop, inputs, outputs, self.label)

    def _axes(self) -> list[tuple[int, int]]:
        """The axes of `shape`, split wherever another shape has an axis: (size, flat stride)."""
        strides, axes = _all_strides(self.shapes), []
        for size, inner in zip(self.shape, strides_of(self.shape), strict=True):
            cuts = [x for x in reversed(strides) if inner < x < size * inner]
            sizes = pairwise([size * inner, *cuts, inner])
            axes += [(outer // stride, stride) for outer, stride in sizes]
        # In un-pooling, the long axis of windows makes a better inner loop than a window's width.
        if len(axes) > 3 and axes[-3][1] not in strides_of(self.shape):
            width, windows = axes[-2], axes[-3]
            loads = (x for x in self.instructions if isinstance(x, _Shaped))
            repeats = any(x.stride(windows[1]) and not x.stride(width[1]) for x in loads)
            if repeats and width[0] <= windows[0]:
                axes[-3:-1] = width, windows
        return axes
