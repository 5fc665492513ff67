"""A file's tensors as views of what layers give.

Reshaping and transposing only change the view. Values move when an operator needs them in an order
that they do not lie in, so a file that is channels first throughout needs no move at all.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from convolt.graph import Array, Shape
from convolt.interchange.onnx.steps import Step
from convolt.nn.arithmetic import Parameter
from convolt.nn.arranging import Transpose

Layout: TypeAlias = Sequence[int | None]
"""For each axis of a step's sample, the tensor's axis that lies there. None has length 1."""
Operand: TypeAlias = "Tensor | Array"


class Run(NamedTuple):
    """Evenly spaced values. An axis that a reshape made of several is a run of runs."""

    size: int
    stride: int


class Batch(NamedTuple):
    """The batch that a file was written for. It is 1 in a file that leaves it open."""

    size: int = 1
    axis: int = 0
    stride: int = 1
    """Along that axis, which a reshape may have merged with others."""


@dataclass(frozen=True, eq=False)
class Tensor:
    step: Step
    axes: tuple[tuple[Run, ...], ...]
    """Where one sample's values lie in the step's output, for each axis that the file sees."""
    batch: Batch

    @classmethod
    def of(cls, step: Step, layout: Layout, ndim: int, batch: Batch) -> Tensor:
        axes: list[tuple[Run, ...]] = [()] * ndim
        for place, (axis, size) in enumerate(zip(layout, step.sizes, strict=True)):
            if axis is not None and size > 1:
                axes[axis] = (Run(size, math.prod(step.sizes[place + 1 :])),)
        return cls(step, tuple(axes), batch)

    def given(self, step: Step, layout: Layout) -> Tensor:
        """The tensor of equally many axes that a step gives in this layout."""
        return Tensor.of(step, layout, self.ndim, self.batch)

    def viewing(self, step: Step) -> Tensor:
        """The same view of a step of the same shape."""
        return replace(self, step=step)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def sizes(self) -> Shape:
        """The shape in a batch of one."""
        return tuple(math.prod(run.size for run in runs) for runs in self.axes)

    @property
    def shape(self) -> Shape:
        """The shape as the file sees it."""
        count, own, _ = self.batch
        return tuple(size * (count if axis == own else 1) for axis, size in enumerate(self.sizes))

    def axis(self, axis: int) -> int:
        """An axis that an operator may work along, counted from 0."""
        if not -self.ndim <= axis < self.ndim:
            raise ValueError(f"a tensor of shape {self.shape} has no axis {axis}")
        if self.batch.size > 1 and axis % self.ndim == self.batch.axis:
            raise ValueError("it mixes the samples of a batch")
        return axis % self.ndim

    @property
    def layout(self) -> list[int | None]:
        """The layout that needs the least moving: if possible, that of the step itself."""
        long = (axis for axis, runs in enumerate(self.axes) if runs)
        order = sorted(long, key=lambda axis: -self.axes[axis][0].stride)
        if [self.sizes[axis] for axis in order] != [x for x in self.step.sizes if x > 1]:
            return list(order)
        return [order.pop(0) if size > 1 else None for size in self.step.sizes]

    def layout_with(self, axes: Iterable[int]) -> list[int | None]:
        """`layout`, with a place for each of these axes, of which some may be about to grow."""
        layout = self.layout
        missing = sorted(set(axes).difference(layout))
        if len(missing) == layout.count(None) == 1:
            return [missing[0] if axis is None else axis for axis in layout]
        channels = [1] if self.ndim == 4 and 1 in missing else []
        others = [axis for axis in missing if axis not in channels]
        return [*others, *(x for x in layout if x is not None), *channels] if missing else layout

    def layout_ending(self, axis: int) -> list[int | None]:
        """`layout`, with this axis last."""
        return [*(other for other in self.layout_with([axis]) if other != axis), axis]

    def lies_in(self, layout: Layout) -> bool:
        return len(self._runs(layout)) <= 1

    def stored(self, layout: Layout) -> Step:
        """A step that gives the values in this layout. Only axes of length 1 may be left out."""
        sizes = tuple(1 if axis is None else self.sizes[axis] for axis in layout)
        if math.prod(sizes) != math.prod(self.sizes):
            raise ValueError(f"it cannot take a tensor of shape {self.shape}")
        step, runs = self.step, self._runs(layout)
        if len(runs) > 1:
            lying = sorted(runs, key=lambda run: -run.stride)
            step = step.reshaped(tuple(run.size for run in lying))
            step = step.moved(Transpose(tuple(lying.index(run) + 1 for run in runs)))
        return step.reshaped(sizes)

    def places(self) -> Array:
        """For each value in the file's order, its place in the step's output."""
        runs = self._runs(range(self.ndim))
        return np.ravel(sum(np.ix_(*(np.arange(size) * stride for size, stride in runs))))

    def transposed(self, order: Sequence[int]) -> Tensor:
        if sorted(order) != list(range(self.ndim)):
            raise ValueError(f"{order} is no order of the axes of {self.shape}")
        batch = self.batch._replace(axis=order.index(self.batch.axis))
        return Tensor(self.step, tuple(self.axes[axis] for axis in order), batch)

    def reshaped(self, shape: Sequence[int]) -> Tensor:
        if math.prod(shape) != math.prod(self.shape) or min(shape, default=1) < 1:
            raise ValueError(f"cannot reshape {self.shape} to {tuple(shape)}")
        batch, sizes = self._batch_in(shape), list(shape) or [1]
        sizes[batch.axis] //= batch.size
        axes = _divided(self._runs(range(self.ndim)), sizes)
        if axes is None:
            return self.given(self.stored(range(self.ndim)), range(self.ndim)).reshaped(shape)
        return Tensor(self.step, axes, batch)

    def widened(self, ndim: int) -> Tensor:
        """With leading axes of length 1, as broadcasting adds them."""
        return self.reshaped((1,) * (ndim - self.ndim) + self.shape) if ndim > self.ndim else self

    def per_sample(self, array: Array) -> Array:
        """A constant with as many axes, without any copies that it holds for each sample."""
        array = array.reshape((1,) * (self.ndim - array.ndim) + array.shape)
        count, axis, stride = self.batch
        if count == 1 or array.shape[axis] == 1:
            return array
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        copies = np.moveaxis(array.reshape(*before, -1, count, stride, *after), axis + 1, 0)
        if not (copies == copies[0]).all():
            raise ValueError("it treats the samples of a batch differently")
        return np.asarray(copies[0].reshape(*before, -1, *after))

    def beside(self, other: Operand) -> Tensor:
        """Another operand of the same operator, as a tensor with as many axes."""
        if isinstance(other, Tensor):
            other = other.widened(self.ndim)
            if min(self.batch.size, other.batch.size) > 1 and other.batch != self.batch:
                raise ValueError("it mixes the samples of a batch")
            return replace(other, batch=self.batch)
        array = self.per_sample(other)
        layout = self.layout_with(axis for axis, size in enumerate(array.shape) if size > 1)
        value = laid_out(array, layout)
        layer = Parameter(value.shape, fixed=array.size == 1 or array.dtype.kind != "f")
        return self.given(Step(layer, self.step, value=value), layout)

    def constant(self, array: Array) -> Tensor:
        """A constant as a tensor of its own, for an operator that is not worked out at import."""
        step = Step(Parameter(array.shape, fixed=True), self.step, value=array)
        return Tensor.of(step, range(array.ndim), array.ndim, Batch())

    def _runs(self, layout: Iterable[int | None]) -> list[Run]:
        """The runs of these axes, with those merged that lie one within the other."""
        merged: list[Run] = []
        for run in (run for axis in layout if axis is not None for run in self.axes[axis]):
            within = merged and merged[-1].stride == run.size * run.stride
            merged.append(Run(merged.pop().size * run.size, run.stride) if within else run)
        return merged

    def _batch_in(self, shape: Sequence[int]) -> Batch:
        count, axis, stride = self.batch
        if count == 1:
            return Batch()
        stride *= math.prod(self.shape[axis + 1 :])
        for axis in reversed(range(len(shape))):
            if shape[axis] % (stride * count) == 0:
                return Batch(count, axis, stride)
            stride, left_over = divmod(stride, shape[axis])
            if left_over:
                break
        raise ValueError("it mixes the samples of a batch")


def laid_out(array: Array, layout: Layout) -> Array:
    """A constant's axes in a layout, which leaves out only axes of length 1."""
    order = [axis for axis in layout if axis is not None]
    moved = np.moveaxis(array, order, range(len(order)))
    return moved.reshape([1 if axis is None else array.shape[axis] for axis in layout])


def aligned(operands: Sequence[Operand]) -> list[Tensor]:
    """The operands of one operator as tensors with equally many axes."""
    first = max((x for x in operands if isinstance(x, Tensor)), key=lambda x: x.batch.size)
    first = first.widened(max(x.ndim for x in operands))
    return [first.beside(x) for x in operands]


def _divided(runs: list[Run], sizes: Sequence[int]) -> tuple[tuple[Run, ...], ...] | None:
    """The runs shared out among axes of these sizes, unless one would have to be cut unevenly."""
    axes, runs = [], runs[::-1]
    for size in sizes:
        own = []
        while size > 1:
            run = runs.pop()
            if size % run.size:
                if run.size % size:
                    return None
                runs.append(Run(run.size // size, run.stride))
                run = Run(size, run.stride * runs[-1].size)
            own.append(run)
            size //= run.size
        axes.append(tuple(own))
    return tuple(axes)
