"""Lowers pooling and its gradient: to pointwise arithmetic where it can, since that fuses."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convolt import graph
from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels import pooling
from convolt.backends.cpu.kernels.base import ArrayType, SecondResult, floats
from convolt.backends.cpu.lowering.layout import AsBytes, Tap, padded, unpadded
from convolt.graph import Program, Value, Window
from convolt.graph.pointwise import Pointwise
from convolt.graph.pooling import Pool, PoolGradient
from convolt.graph.resampling import repeated
from convolt.graph.value import ancestors


class PoolLowering:
    """`source` is the pictures as the program has them, and `x` is their lowered form."""

    def __init__(self, program: Program) -> None:
        self.unpooled = {
            (node.inputs[0], Pool(node.op.function, node.op.window))
            for node in program.nodes
            if isinstance(node.op, PoolGradient)
        }
        self._made: dict[tuple[Value, Pool], list[Value]] = {}

    def forward(self, op: Pool, source: Value, x: Value) -> list[Value]:
        """The result and, if a maximum's gradient needs it, the number of each winning tap."""
        if (source, op) not in self._made:
            with_winners = op.function == "max" and (source, op) in self.unpooled
            x = padded(x, op.window.padding, -math.inf if op.function == "max" else 0)
            inside = replace(op.window, padding=((0, 0), (0, 0)))
            pool = _by_taps if math.prod(inside.size) <= cost.forms.MOST_POOLED_TAPS else _by_kernel
            self._made[source, op] = pool(op.function, inside, x, with_winners)
        return self._made[source, op]

    def gradient(self, op: PoolGradient, source: Value, x: Value, upstream: Value) -> Value:
        function, window = op.function, op.window
        _, *winners = self.forward(Pool(function, window), source, x)
        shape = padded(x, window.padding).shape
        spread = repeated(upstream, window.size)
        if window.stride == window.size and spread.shape == shape == x.shape:
            # Windows that tile the pictures make it pointwise.
            if not winners:
                return spread
            taps = np.arange(math.prod(window.size)).reshape(*window.size, 1)
            numbers = graph.constant(np.tile(taps, (*upstream.shape[1:3], 1)), "int32")
            won = graph.cast(repeated(winners[0], window.size), "int32") == numbers
            return graph.where(won, spread, 0)
        unpool = pooling.UnpoolKernel(
            floats(shape), function, window.size, window.stride, shape, upstream.shape
        )
        return unpadded(unpool(upstream, *winners), window.padding)


def _by_kernel(function: str, window: Window, x: Value, with_winners: bool) -> list[Value]:
    shape = window.output_shape(x)
    results: tuple[ArrayType, ...] = floats(shape)
    if with_winners:
        results += ((shape, "uint8" if math.prod(window.size) <= 256 else "int32"),)
    result = pooling.PoolKernel(results, function, window.size, window.stride, x.shape, shape)(x)
    return [result, SecondResult()(result)] if with_winners else [result]


def _by_taps(function: str, window: Window, x: Value, with_winners: bool) -> list[Value]:
    first, *others = (_tap(x, Tap(window, place)) for place in np.ndindex(window.size))
    if function == "sum":
        return [sum(others, first)]
    best, winners = first, graph.broadcast(graph.constant(0), first.shape)
    for number, tap in enumerate(others, 1):
        best, winners = graph.maximum(best, tap), graph.where(best < tap, number, winners)
    return [best, AsBytes()(graph.cast(winners, "int32"))] if with_winners else [best]


def _tap(x: Value, tap: Tap) -> Value:
    """Cheap arithmetic, such as batch norm and ReLU, is done on each tap: `x` is never stored."""

    def is_source(y: Value) -> bool:
        return y.shape != x.shape or not isinstance(y.op, Pointwise)

    nodes = ancestors([x], is_source)
    sources = set(filter(is_source, nodes))
    pictures = [y for y in sources if math.prod(y.shape[-3:-1]) > 1 or y.shape == x.shape]
    overlaps = any(np.less(tap.window.stride, tap.window.size))
    slow = any(y.op in cost.forms.SLOW for y in nodes if y not in sources)
    if overlaps or slow or [(y.shape, y.dtype) for y in pictures] != [(x.shape, x.dtype)]:
        return tap(x)
    moved = {y: y for y in sources} | {pictures[0]: tap(pictures[0])}
    for node in nodes:
        if node not in moved:
            moved[node] = node.op(*(moved[y] for y in node.inputs))
    return moved[x]
