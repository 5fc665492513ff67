"""A fused loop while it can still grow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, KeysView, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import NamedTuple

from convolt.backends.cpu.kernels.base import strides_of
from convolt.backends.cpu.kernels.loop import Access, Apply, Loop, Number, Step, Store
from convolt.backends.cpu.passes.calls import Buffer, Call
from convolt.backends.cpu.passes.layout import Repeat
from convolt.graph import Shape, Value
from convolt.graph.leaves import Constant
from convolt.graph.pointwise import Cast, Pointwise
from convolt.graph.window import Pair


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
        """The part that has this shape, and takes such steps along each axis."""
        axes = zip(shape, self.strides, steps, strict=False)
        return self._replace(strides=tuple(stride * step * (n != 1) for n, stride, step in axes))


def expression(root: Value, stops: Callable[[Value], bool]) -> tuple[list[Value], KeysView[Value]]:
    """The nodes from those where `stops` holds up to the root, in order; and those nodes alone."""
    is_stop: dict[Value, bool] = {}
    pending = [root]
    while pending:
        node = pending.pop()
        if node not in is_stop:
            is_stop[node] = stops(node)
            pending += () if is_stop[node] else node.inputs
    nodes = sorted(is_stop, key=lambda node: node.serial)
    return nodes, dict.fromkeys(node for node in nodes if is_stop[node]).keys()


def domain_of(shape: Shape) -> Shape:
    """The shape without leading ones, which broadcasting ignores."""
    return domain_of(shape[1:]) if shape[:1] == (1,) else shape


@dataclass(eq=False)
class LoopBuilder:
    domain: Shape
    label: str
    values: dict[Value, int] = field(default_factory=dict)
    """The step that gives each value."""
    steps: list[Step] = field(default_factory=list)
    stores: list[tuple[int, View, str | None]] = field(default_factory=list)
    inputs: list[Buffer] = field(default_factory=list)
    repeats: list[Step] = field(default_factory=list)
    window: Pair = (1, 1)

    def add(self, nodes: Sequence[Value], views: Mapping[Value, View], repeats: set[Value]) -> None:
        """Add values, inputs first. Those with a view are loaded, and the others computed."""
        for node in nodes:
            if node in self.values:
                continue
            operands = () if node in views else tuple(self.values[x] for x in node.inputs)
            match node.op:
                case _ if node in views:
                    self.steps.append(self._access(views[node], self.inputs, 0))
                    if node in repeats and isinstance(node.op, Repeat):
                        self.repeats.append(self.steps[-1])
                        self.window = node.op.size
                case Constant() as constant:
                    self.steps.append(Number(constant.array.item(), node.dtype))
                case Pointwise(function) | Cast(function):
                    self.steps.append(Apply(function, operands))
                case _:  # A broadcast: the loop repeats its operand anyway.
                    self.values[node] = operands[0]
                    continue
            self.values[node] = len(self.steps) - 1

    def store(self, node: Value, view: View, reduction: str | None = None) -> None:
        self.stores.append((self.values[node], view, reduction))

    def finish(self) -> Call:
        outputs: list[Buffer] = []
        stores = tuple(
            Store(step, self._access(view, outputs, len(self.inputs)), reduction)
            for step, view, reduction in self.stores
        )
        loop = Loop(self.domain, tuple(self.steps), stores)
        return Call(self._split(loop) if self.repeats else loop, self.inputs, outputs, self.label)

    def _split(self, loop: Loop) -> Loop:
        """Give the places in a window their own axes, along which repeats stand still."""
        (down, across), (batch, height, width, channels) = self.window, self.domain

        def split(access: Access) -> Access:
            n, h, w, c = access.strides
            if access in self.repeats:
                return replace(access, strides=(n, h, 0, 0, w, c))
            return replace(access, strides=(n, h * down, h, w, w * across, c))

        shape = batch, height // down, down, across, width // across, channels
        return replace(loop.with_accesses(split), shape=shape)

    def _access(self, view: View, buffers: list[Buffer], first: int) -> Access:
        if view.buffer not in buffers:
            buffers.append(view.buffer)
        strides = (0,) * len(self.domain) + view.strides
        return Access(first + buffers.index(view.buffer), view.offset, strides[len(view.strides) :])
