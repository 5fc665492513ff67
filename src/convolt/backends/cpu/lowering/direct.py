"""Describes matrix products, direct convolution and its gradients as contractions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.contraction import Axis, Contraction, size_of
from convolt.backends.cpu.ir.elements import Dot
from convolt.backends.cpu.ir.sizes import Extent, ceil_div, strides_of
from convolt.backends.cpu.kernels.base import floats
from convolt.backends.cpu.kernels.moves import Pack
from convolt.backends.cpu.kernels.operands import ScalePanels
from convolt.backends.cpu.kernels.product import Product
from convolt.backends.cpu.lowering.layout import Filters, padded
from convolt.backends.cpu.target import Target
from convolt.graph import BATCH, DType, Shape, Value, Window, reduce_sum, reshape
from convolt.graph.products import ConvOp, MatMul


class _Strides(NamedTuple):
    """Where a contraction finds its weights."""

    offset: int
    group: int
    tap: int
    depth: int


class _PixelPhase(NamedTuple):
    """Every `stride`th pixel of a convolution's input, from `start`, along one axis.

    These meet the same `taps` of the reversed kernel. The first pixel's first tap reads the
    upstream gradient at `source`, and each further tap `spacing` further on.
    """

    start: int
    pixels: int
    taps: range
    source: int
    spacing: int


@dataclass(frozen=True)
class DirectLowering:
    target: Target
    batch: int
    fixed_weights: bool

    def matmul(self, op: MatMul, a: Value, b: Value, shape: Shape) -> Value:
        """`b` is one matrix. If `a` is a stack, all its axes but the last are rows."""
        depth, columns = b.shape[op.transpose_b], shape[-1]
        *down, along = (1, shape[0]) if op.transpose_a else strides_of(a.shape)
        steps = zip(shape, down, strides_of(shape), strict=False)
        rows = tuple(Axis.of(size, a=in_a, c=in_c) for size, in_a, in_c in steps)

        def describe(weights: _Strides) -> list[Contraction]:
            return [Contraction(rows, (Axis.of(depth, along, weights.depth),), columns)]

        if b.batched:
            products = tuple(describe(_Strides(0, 0, 0, columns)))
            return Product(floats(shape), "weight gradient", products)(a, b)
        changing = op.transpose_b and a.shape[:-1] == (BATCH,) and not self.fixed_weights
        if changing and cost.forms.transposes_samples(self.batch, depth, columns, self.target):
            # a · bᵀ = (b · aᵀ)ᵀ, in which the weights are read as they lie.
            samples = _transposed(a, self.batch, depth, (depth, self.batch))
            product = self.matmul(MatMul(), b, samples, (columns, self.batch))
            return _transposed(product, columns, self.batch, shape)
        return self._product("matmul", shape, a, Filters.of(b, backward=op.transpose_b), describe)

    def conv(self, x: Value, kernel: Value, op: ConvOp, shape: Shape) -> Value:
        x, window, groups = padded(x, op.window.padding), op.window, op.groups
        weights = Filters.of(kernel, groups)
        pixels, taps = _sliding(x, window, shape)

        def describe(at: _Strides) -> list[Contraction]:
            depth = (
                taps[0]._replace(b=at.tap * window.size[1]),
                taps[1]._replace(b=at.tap),
                Axis.of(weights.depth, 1, at.depth),
            )
            group = Axis.of(groups, weights.depth, at.group, weights.columns)
            return [_grouped(Contraction(pixels, depth, weights.columns), group)]

        return self._product("conv", shape, x, weights, describe)

    def input_gradient(self, upstream: Value, kernel: Value, op: ConvOp, shape: Shape) -> Value:
        """A convolution with the reversed kernel for each phase of the stride."""
        window, groups = op.window, op.groups
        phases = [_phases(window, axis, shape[axis + 1]) for axis in (0, 1)]
        padding = [_reach(phases[axis], upstream.shape[axis + 1]) for axis in (0, 1)]
        upstream = padded(upstream, padding)
        weights = Filters.of(kernel, groups, backward=True)
        a, c = strides_of(upstream.shape), strides_of(shape)

        def one(at: _Strides, down: _PixelPhase, across: _PixelPhase) -> Contraction:
            b = at.tap * window.size[1], at.tap
            rows, depth, offsets = [Axis.of(BATCH, a=a[0], c=c[0])], [], (0, at.offset, 0)
            for axis, phase in enumerate((down, across)):
                rows.append(Axis.of(phase.pixels, a[axis + 1], c=c[axis + 1] * window.stride[axis]))
                depth.append(
                    Axis.of(len(phase.taps), a[axis + 1] * phase.spacing, b[axis] * phase.taps.step)
                )
                offsets = (
                    offsets[0] + (phase.source + padding[axis][0]) * a[axis + 1],
                    offsets[1] + phase.taps.start * b[axis],
                    offsets[2] + phase.start * c[axis + 1],
                )
            depth.append(Axis.of(weights.depth, 1, at.depth))
            product = Contraction(tuple(rows), tuple(depth), weights.columns, offsets=offsets)
            return _grouped(product, Axis.of(groups, weights.depth, at.group, weights.columns))

        def describe(at: _Strides) -> list[Contraction]:
            return [one(at, down, across) for down, across in itertools.product(*phases)]

        return self._product("input gradient", shape, upstream, weights, describe)

    def kernel_gradient(self, x: Value, upstream: Value, op: ConvOp, shape: Shape) -> Value:
        x, window, groups = padded(x, op.window.padding), op.window, op.groups
        pixels, taps = _sliding(x, window, upstream.shape)
        c, inputs, outputs = strides_of(shape), shape[2], shape[3] // groups
        rows = (taps[0]._replace(c=c[0]), taps[1]._replace(c=c[1]), Axis.of(inputs, a=1, c=c[2]))
        samples, lines, line = (Axis(axis.size, axis.a, b=axis.c) for axis in pixels)
        shards = cost.sharing.gradient_shards(lines.size.fixed, math.prod(shape), self.batch)
        band = lines.size.fixed // shards
        lines = lines._replace(size=Extent(band))
        shard = Axis.of(shards, lines.a * band, lines.b * band, math.prod(shape))
        product = Contraction(rows, (samples, lines, line), outputs, planes=(shard,))
        product = _grouped(product, Axis.of(groups, inputs, outputs, outputs))
        sums = Product(floats((shards, *shape)), "kernel gradient", (product,))(x, upstream)
        return reshape(sums, shape) if shards == 1 else reduce_sum(sums, 0)

    def _product(
        self,
        name: str,
        shape: Shape,
        a: Value,
        weights: Filters,
        describe: Callable[[_Strides], list[Contraction]],
    ) -> Value:
        """Use the weights where they lie if they make one dense panel, or else pack them."""
        b, products = weights.value, describe(_Strides(weights.offset, *weights.strides[:3]))
        largest = max(products, key=lambda product: product.multiply_adds.at(1))
        # A column's excess is a sum over all of its weights, so each product must use them all.
        whole = all(size_of(x.depth).fixed == weights.taps * weights.depth for x in products)
        largest = replace(largest, may_pair=whole and cost.precision.may_pair(shape))
        dot, choice = self.target.scaled_dot, (largest, self.batch, self.fixed_weights, self.target)
        words_align = weights.taps == 1 or weights.depth % dot.depth == 0
        quantized = words_align and cost.precision.quantizes_weights(*choice)
        largest = replace(largest, quantized=quantized, may_pair=False)
        width = cost.blocks.panel_width(largest, self.batch, self.target)
        pays = width < weights.columns and cost.forms.packs_weights(*choice)
        if not largest.depthwise and (quantized or weights.strides[3] != 1 or pays):
            b = weights.packed(width)
            group, panel, tap, depth, _ = strides_of(b.shape)
            if quantized:
                b = _scaled(b, dot)
                (group, panel, _), tap, depth = (
                    strides_of(b.shape),
                    tap // dot.depth,
                    depth // dot.depth,
                )
            products = describe(_Strides(0, group, tap, depth))
            products = [replace(x, panel=(width, panel), quantized=quantized) for x in products]
        return Product(floats(shape), name, tuple(products))(a, b)


def _scaled(packed: Value, dot: Dot) -> Value:
    groups, panels, taps, depth, width = packed.shape
    shape = groups, panels, dot.panel_words(taps * depth, width)
    dtype: DType = "float32" if dot.paired else "int32"
    return ScalePanels(((shape, dtype),), groups * panels, taps * depth, width)(packed)


def _transposed(x: Value, rows: int, columns: int, shape: Shape) -> Value:
    """Transposes the whole planned batch. Leftovers in a short one reach only unused rows."""
    return Pack(floats(shape), (1, 1, 1, columns, rows), rows, 0, (0, 0, 1, columns))(x)


def _sliding(x: Value, window: Window, result: Shape) -> tuple[tuple[Axis, ...], list[Axis]]:
    """The axes that move a window over padded pictures, and those that move within it."""
    a, c = strides_of(x.shape), strides_of(result)
    steps = (1, *window.stride)
    pixels = tuple(Axis.of(result[i], a=a[i] * steps[i], c=c[i]) for i in range(3))
    return pixels, [Axis.of(window.size[i], a=a[i + 1] * window.dilation[i]) for i in (0, 1)]


def _grouped(product: Contraction, group: Axis) -> Contraction:
    """Groups are planes. Where each has one channel, the lanes run over the groups instead."""
    if group.size.fixed > 1 and group.a == group.c == 1:
        return replace(product, columns=group.size.fixed, depthwise=True)
    return replace(product, planes=(*product.planes, group))


def _phases(window: Window, axis: int, length: int) -> list[_PixelPhase]:
    stride, dilation = window.stride[axis], window.dilation[axis]
    common = math.gcd(stride, dilation)
    phases = []
    for start in range(min(stride, length)):
        lowest = start + window.padding[axis][0] - (window.span(axis) - 1)
        size = window.size[axis]
        first = next((tap for tap in range(size) if (lowest + tap * dilation) % stride == 0), size)
        taps = range(first, size, stride // common)
        source = (lowest + first * dilation) // stride
        phases.append(
            _PixelPhase(start, ceil_div(length - start, stride), taps, source, dilation // common)
        )
    return phases


def _reach(phases: Sequence[_PixelPhase], length: int) -> tuple[int, int]:
    """How far the phases read before and after an upstream gradient of this length."""
    used = [phase for phase in phases if phase.taps]
    ends = [phase.source + phase.pixels + (len(phase.taps) - 1) * phase.spacing for phase in used]
    return max([0, *(-phase.source for phase in used)]), max([length, *ends]) - length
