"""Widens convolutions whose few filters would leave most lanes idle.

Several neighbouring results become the channels of one: the kernel grows wider and is repeated,
shifted, with zeros around it. That costs a few more taps, and fills the vectors.
"""

from __future__ import annotations

import functools
import operator
from dataclasses import replace

from convolt import graph
from convolt.backends.cpu import cost
from convolt.backends.cpu.passes.layout import Weights
from convolt.backends.cpu.target import Target
from convolt.graph import Program, Shape, Value, Window
from convolt.graph.products import Conv, ConvInputGradient, ConvKernelGradient
from convolt.graph.shapes import resized


def widen_thin(program: Program, target: Target) -> Program:
    def copies(window: Window, groups: int, result: Shape) -> int:
        plain = groups == 1 and window.dilation[1] == 1
        return cost.thin_copies(window, result, target) if plain else 1

    def widen(node: Value, inputs: tuple[Value, ...]) -> Value:
        match node.op:
            case Conv(window, groups) if (count := copies(window, groups, node.shape)) > 1:
                return _conv(inputs[0], inputs[1], window, count, node.shape)
            case ConvKernelGradient(window, groups):
                if (count := copies(window, groups, inputs[1].shape)) > 1:
                    return _kernel_gradient(inputs[0], inputs[1], window, count)
            case ConvInputGradient(window, groups):
                back = _backward(window)
                if back and (count := copies(back, groups, node.shape)) > 1:
                    return _conv(inputs[0], _reversed(inputs[1]), back, count, node.shape)
        return node.op(*inputs)

    return program.rewritten(widen)


def _wider(window: Window, count: int) -> Window:
    (height, width), (down, across) = window.size, window.stride
    size = height, width + (count - 1) * across
    return replace(window, size=size, stride=(down, count * across))


def _conv(x: Value, kernel: Value, window: Window, count: int, shape: Shape) -> Value:
    def zeros(steps: int) -> list[Value]:
        size = resized(kernel.shape, 1, steps * window.stride[1])
        return [graph.broadcast(graph.constant(0), size)] if steps else []

    shifted = [graph.concat([*zeros(i), kernel, *zeros(count - 1 - i)], 1) for i in range(count)]
    return graph.reshape(graph.conv(x, graph.concat(shifted), _wider(window, count)), shape)


def _kernel_gradient(x: Value, upstream: Value, window: Window, count: int) -> Value:
    batch, height, width, filters = upstream.shape
    upstream = graph.reshape(upstream, (batch, height, width // count, filters * count))
    wide = ConvKernelGradient(_wider(window, count), 1)(x, upstream)

    def share(copy: int) -> Value:
        start = copy * window.stride[1]
        taps = graph.narrow(wide, 1, start, start + window.size[1])
        return graph.narrow(taps, 3, copy * filters, (copy + 1) * filters)

    return functools.reduce(operator.add, map(share, range(count)))


def _backward(window: Window) -> Window | None:
    """The window of the convolution that gives the input gradient, if there is one."""
    down, across = (
        (window.span(axis) - 1 - before, window.span(axis) - 1 - after)
        for axis, (before, after) in enumerate(window.padding)
    )
    if window.stride != (1, 1) or min(*down, *across) < 0:
        return None
    return replace(window, padding=(down, across))


def _reversed(kernel: Value) -> Value:
    height, width, inputs, outputs = kernel.shape
    packed = Weights.of(kernel, backward=True).packed(inputs)
    return graph.reshape(packed, (height, width, outputs, inputs))
