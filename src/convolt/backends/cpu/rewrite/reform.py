"""Restates a convolution as one of a shape that the kernels do better.

Only the forward form is written out. Both gradients follow from it by differentiation.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from convolt import graph
from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.sizes import ceil_div
from convolt.backends.cpu.lowering.layout import Filters, padded_to
from convolt.backends.cpu.target import Target
from convolt.graph import Program, Value, Window
from convolt.graph.products import Conv, ConvInputGradient, ConvKernelGradient
from convolt.graph.shapes import pad, resized
from convolt.graph.window import Pair

_Form = Callable[[Value, Value], Value]


def reform(program: Program, batch: int, target: Target) -> Program:
    return program.rewritten(_Reformer(batch, target, program.invariants).replace)


@dataclass(frozen=True)
class _Reformer:
    batch: int
    target: Target
    fixed: set[Value]

    def replace(self, node: Value, inputs: tuple[Value, ...]) -> Value:
        match node.op, inputs:
            case Conv() as op, (x, kernel):
                if form := self._form(op, x, kernel, node.inputs[1] in self.fixed):
                    return form(x, kernel)
            case ConvKernelGradient(window, groups), (x, upstream):
                kernel = graph.variable("", node.shape)
                if form := self._form(Conv(window, groups), x, kernel, fixed=False):
                    return graph.gradients(form(x, kernel), [kernel], upstream)[0]
            case ConvInputGradient(window, groups), (upstream, kernel):
                x, back = graph.rows("", node.shape[1:]), _backward(window)
                copies = cost.forms.thin_copies(back, x.shape, self.target) if back else 1
                if back and groups == 1 and copies > 1:
                    return _widened(upstream, _reversed(kernel), back, copies)
                fixed = node.inputs[1] in self.fixed
                if form := self._form(Conv(window, groups), x, kernel, fixed, widens=False):
                    return graph.gradients(form(x, kernel), [x], upstream)[0]
        return node.with_inputs(inputs)

    def _form(
        self, op: Conv, x: Value, kernel: Value, fixed: bool, *, widens: bool = True
    ) -> _Form | None:
        window, (*_, inputs, outputs) = op.window, kernel.shape
        result, each = window.output_shape(x, outputs), outputs // op.groups
        picture, channels = (result[1], result[2]), (x.shape[3], outputs)
        work = cost.winograd.Convolution(window, picture, channels, self.batch, self.target, fixed)
        if op.groups > 1 and inputs == 1:
            copied = cost.forms.copies_channels(each, self.target)
            return partial(_as_depthwise, window=window) if copied else None
        if op.groups > 1:
            count = cost.forms.merged_groups(op.groups, each, self.target)
            pays = count > 1 and replace(work, groups=op.groups // count).tiling()
            return partial(_merged_groups, op=op, count=count) if pays else None
        if cost.forms.skips_padding(window, x.shape[1:3]):
            return partial(_tap_by_tap, window=window)
        if widens and (copies := cost.forms.thin_copies(window, result, self.target)) > 1:
            return partial(_widened, window=window, copies=copies)
        splits = work.tap_splits()
        return partial(_split_taps, window=window, splits=splits) if splits else None


def _as_depthwise(x: Value, kernel: Value, window: Window) -> Value:
    """For a few filters on each channel: give each filter a copy of its channel."""
    filters = kernel.shape[3]
    copies = graph.broadcast(graph.reshape(x, (*x.shape, 1)), (*x.shape, filters // x.shape[3]))
    return graph.conv(graph.reshape(copies, resized(x.shape, 3, filters)), kernel, window, filters)


def _merged_groups(x: Value, kernel: Value, op: Conv, count: int) -> Value:
    """For narrow groups: `count` of them become one, with zeros between, and fill the vectors."""
    filters = kernel.shape[3]
    member = np.arange(filters) // (filters // op.groups) % count
    blocks = [kernel * graph.constant(member == number) for number in range(count)]
    return graph.conv(x, graph.concat(blocks, 2), op.window, op.groups // count)


def _tap_by_tap(x: Value, kernel: Value, window: Window) -> Value:
    """For wide dilations: each tap is a 1×1 convolution of just the pixels that it meets."""
    shape = window.output_shape(x)

    def along(axis: int, x: Value, kernel: Value) -> Value:
        if axis == 2:
            return graph.conv(x, kernel, Window((1, 1)))
        terms = []
        for tap, places in enumerate(window.met(axis, x.shape[axis + 1])):
            if places:
                start = places.start + tap * window.dilation[axis] - window.padding[axis][0]
                pixels = graph.narrow(x, axis + 1, start, start + len(places))
                term = along(axis + 1, pixels, graph.narrow(kernel, axis, tap, tap + 1))
                terms.append(pad(term, axis + 1, places.start, shape[axis + 1]))
        return sum(terms[1:], terms[0])

    return along(0, x, kernel)


def _widened(x: Value, kernel: Value, window: Window, copies: int) -> Value:
    """For few filters: neighbouring results become the channels of one, and so fill the vectors.

    The kernel grows wider and is repeated, shifted, with zeros around it.
    """
    (height, width), (down, across) = window.size, window.stride
    wider = replace(
        window, size=(height, width + (copies - 1) * across), stride=(down, copies * across)
    )
    shifted = [pad(kernel, 1, copy * across, wider.size[1]) for copy in range(copies)]
    result = graph.conv(x, graph.concat(shifted), wider)
    return graph.reshape(result, window.output_shape(x, kernel.shape[3]))


def _split_taps(x: Value, kernel: Value, window: Window, splits: Pair) -> Value:
    """For strides and large kernels: groups of taps become channels, leaving a small kernel of
    stride 1 for Winograd's algorithm. Along a strided axis the groups are interleaved, one for each
    phase of the stride; along any other they follow each other.
    """
    result = window.output_shape(x)
    rows, columns = (ceil_div(window.size[axis], splits[axis]) for axis in (0, 1))
    height, width = (
        (result[axis + 1] - 1) * window.stride[axis] + taps * splits[axis]
        for axis, taps in enumerate((rows, columns))
    )
    (top, _), (left, _) = window.padding
    x = padded_to(x, (top, left), (height, width))
    for axis, taps in ((1, columns), (0, rows)):
        count, strided = splits[axis], window.stride[axis] > 1
        kernel = pad(kernel, axis, 0, count * taps)
        kernel = _to_channels(kernel, axis, 2, count, taps, strided)
        x = _to_channels(x, axis + 1, 3, count, taps, strided)
    return graph.conv(x, kernel, Window((rows, columns)))


def _to_channels(x: Value, axis: int, channel: int, count: int, taps: int, strided: bool) -> Value:
    """Split an axis into `count` groups, and lay them side by side as channels."""
    size = x.shape[axis]
    if count == 1:
        return x
    if not strided:
        length = size - (count - 1) * taps
        starts = range(0, count * taps, taps)
        return graph.concat([graph.narrow(x, axis, at, at + length) for at in starts], channel)
    joined = resized(resized(x.shape, axis, size // count), channel, x.shape[channel] * count)
    if axis + 1 < channel:
        x = graph.reshape(x, (*x.shape[:axis], size // count, count, *x.shape[axis + 1 :]))
        x = graph.transpose(x, [*range(axis + 1), axis + 2, axis + 1, *range(axis + 3, x.ndim)])
    return graph.reshape(x, joined)


def _backward(window: Window) -> Window | None:
    """The window of the convolution that gives the input gradient, if there is one."""
    down, across = map(window.backward_padding, (0, 1))
    if window.stride != (1, 1) or min(*down, *across) < 0:
        return None
    return replace(window, padding=(down, across))


def _reversed(kernel: Value) -> Value:
    height, width, inputs, outputs = kernel.shape
    packed = Filters.of(kernel, backward=True).packed(inputs)
    return graph.reshape(packed, (height, width, outputs, inputs))
