"""Lowers pooling and its gradient: to pointwise arithmetic where it can, since that fuses."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convolt import graph
from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels import pooling
from convolt.backends.cpu.kernels.base import Layout, SecondResult, floats
from convolt.backends.cpu.passes.layout import Bytes, Repeat, Tap, padded, unpadded
from convolt.backends.cpu.passes.loop_builder import expression
from convolt.graph import Program, Value, Window
from convolt.graph.pointwise import Pointwise
from convolt.graph.pooling import Pool, PoolGradient


class Pooling:
    """`source` is always the pictures as the program has them, and `x` their lowered form."""

    def __init__(self, program: Program) -> None:
        self.unpooled = {
            (node.inputs[0], node.op) for node in program.nodes if isinstance(node.op, PoolGradient)
        }
        self.winners: dict[tuple[Value, Window], Value] = {}
        """For each window of a maximum, the number of its first largest tap."""

    def forward(self, op: Pool, source: Value, x: Value) -> Value:
        function, window = op.function, op.window
        with_winners = function == "max" and (source, PoolGradient("max", window)) in self.unpooled
        x = padded(x, window.padding, -math.inf if function == "max" else 0)
        inside = replace(window, padding=((0, 0), (0, 0)))
        small = math.prod(window.size) <= cost.forms.MOST_POOLED_TAPS
        result, winners = (_by_taps if small else _by_kernel)(function, inside, x, with_winners)
        if winners is not None:
            self.winners[source, window] = winners
        return result

    def gradient(self, op: PoolGradient, source: Value, upstream: Value) -> Value:
        function, window = op.function, op.window
        winners = [self.winners[source, window]] if function == "max" else []
        shape, repeat = padded(source, window.padding).shape, Repeat(window.size)
        # Windows that tile the pictures make it pointwise. One loop can take only one such window.
        rivals = {other.window for x, other in self.unpooled if x.shape == source.shape}
        if (
            window.stride == window.size
            and repeat(upstream).shape == shape == source.shape
            and len(rivals) == 1
        ):
            if not winners:
                return repeat(upstream)
            taps = np.arange(math.prod(window.size)).reshape(*window.size, 1)
            numbers = graph.constant(np.tile(taps, (*upstream.shape[1:3], 1)), "int32")
            won = graph.equal(graph.cast(repeat(winners[0]), "int32"), numbers)
            return graph.where(won, repeat(upstream), 0)
        unpool = pooling.Unpool(
            floats(shape), function, window.size, window.stride, shape, upstream.shape
        )
        return unpadded(unpool(upstream, *winners), window.padding)


def _by_kernel(
    function: str, window: Window, x: Value, with_winners: bool
) -> tuple[Value, Value | None]:
    shape = window.output_shape(x)
    results: tuple[Layout, ...] = floats(shape)
    if with_winners:
        results += ((shape, "uint8" if math.prod(window.size) <= 256 else "int32"),)
    result = pooling.Pool(results, function, window.size, window.stride, x.shape, shape)(x)
    return result, SecondResult()(result) if with_winners else None


def _by_taps(
    function: str, window: Window, x: Value, with_winners: bool
) -> tuple[Value, Value | None]:
    first, *others = (_tap(x, Tap(window, place)) for place in np.ndindex(window.size))
    if function == "sum":
        return sum(others, first), None
    best, winners = first, graph.broadcast(graph.constant(0), first.shape)
    for number, tap in enumerate(others, 1):
        best, winners = graph.maximum(best, tap), graph.where(best < tap, number, winners)
    return best, Bytes()(graph.cast(winners, "int32")) if with_winners else None


def _tap(x: Value, tap: Tap) -> Value:
    """Quick arithmetic on `x`, such as a batch norm and ReLU, is done on the tap instead, so that
    `x` is never stored.
    """
    nodes, sources = expression(x, lambda y: y.shape != x.shape or not isinstance(y.op, Pointwise))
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
