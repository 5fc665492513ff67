"""Builds a Winograd convolution, or both of its gradients, from kernels.

The input gradient is itself a convolution, of the upstream gradient with the reversed kernel. The
kernel gradient is taken as that convolution's, so that both share one transform.
"""

from __future__ import annotations

from dataclasses import replace

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.contraction import Contraction
from convolt.backends.cpu.ir.elements import FLOAT32_DOT, bytes_of
from convolt.backends.cpu.ir.sizes import Extent
from convolt.backends.cpu.kernels import winograd as kernels
from convolt.backends.cpu.kernels.base import ArrayType, SecondResult, floats
from convolt.backends.cpu.kernels.product import Product
from convolt.backends.cpu.kernels.tiling import SKEW, Tiling
from convolt.backends.cpu.lowering.layout import Filters, padded_to
from convolt.backends.winograd import transposed
from convolt.graph import BATCH, Shape, Value, reduce_sum
from convolt.graph.window import Pair


class WinogradLowering:
    def __init__(self, work: cost.winograd.Convolution, tiling: Tiling) -> None:
        self.work, self.tiling, (self.inputs, self.outputs) = work, tiling, work.channels
        self._channels = kernels.Channels(*work.channels, work.groups)
        self._pictures = BATCH, *tiling.picture, self.outputs
        unpacked = replace(self._products(kernels.Panels(self.outputs, FLOAT32_DOT)), panel=None)
        samples, target = work.samples, work.target
        quantized = cost.precision.quantizes_weights(unpacked, samples, work.fixed_weights, target)
        width = cost.blocks.panel_width(replace(unpacked, quantized=quantized), samples, target)
        self._panels = kernels.Panels(width, target.scaled_dot if quantized else FLOAT32_DOT)

    def convolve(self, name: str, x: Value, weights: Filters) -> Value:
        if replace(self.work, sums=False).fuses(self.tiling):
            kernel = self._kernel(name, [self._pictures], sums=0)
            return kernel(self._padded(x), self._transformed(weights))
        rows = self._input_transform(self._padded(x), source=True)
        shape = BATCH, self.tiling.tiles, self.tiling.row_size(self.outputs)
        products = self._product(name, shape, self._products(self._panels))
        output = kernels.OutputTransform(floats(self._pictures), self.tiling, self.outputs)
        return output(products(rows, self._transformed(weights)))

    def gradients(
        self, x: Value, upstream: Value, weights: Filters | None
    ) -> tuple[list[Value], Value | None]:
        """The work in order, up to the kernel's gradient; and, given weights, the input's."""
        tiling = self.tiling
        patches = padded_to(x, (0, 0), tiling.covered(source=False))
        shape = tiling.planes, self._channels.pairs + SKEW
        if not self.work.fuses(tiling):
            rows = self._input_transform(self._padded(upstream), source=True)
            layouts = self._layout(self.outputs), self._layout(self.inputs)
            tiles = Extent(per_sample=tiling.tiles)
            sums = kernels.plane_sums(tiling.planes, tiles, self._channels, *layouts)
            left = self._input_transform(patches, source=False)
            backward = self.convolve("input gradient", upstream, weights) if weights else None
            summed = self._product("kernel gradient", shape, sums)(left, rows)
            work = [rows, left] if backward is None else [rows, left, backward]
            return [*work, self._untransformed(summed)], backward
        shards = cost.winograd.sum_shards(tiling.tiles, self.work.samples, self.work.target)
        if not weights:
            kernel = self._kernel("kernel gradient", [(shards, *shape)], sums=shards)
            return [self._untransformed(kernel(self._padded(upstream), patches))], None
        kernel = self._kernel("both gradients", [self._pictures, (shards, *shape)], sums=shards)
        both = kernel(self._padded(upstream), self._transformed(weights), patches)
        return [self._untransformed(SecondResult()(both))], both

    def _layout(self, channels: int) -> Pair:
        return self.tiling.row_size(channels), channels

    def _padded(self, x: Value) -> Value:
        top, left = (side.before // side.spacing for side in self.tiling)
        return padded_to(x, (top, left), self.tiling.covered(source=True))

    def _input_transform(self, x: Value, *, source: bool) -> Value:
        shape = BATCH, self.tiling.tiles, self.tiling.row_size(x.shape[3])
        return kernels.InputTransform(floats(shape), self.tiling, x.shape[3], source)(x)

    def _products(self, panels: kernels.Panels) -> Contraction:
        layouts = self._layout(self.inputs), self._layout(self.outputs)
        planes, tiles = self.tiling.planes, Extent(per_sample=self.tiling.tiles)
        return kernels.plane_products(planes, tiles, self._channels, *layouts, panels)

    def _product(self, name: str, shape: Shape, contraction: Contraction) -> Product:
        flops = Extent(per_sample=2 * self.tiling.direct_products * self._channels.pairs)
        return Product(floats(shape), f"winograd {name}", (contraction,), flops)

    def _kernel(self, name: str, shapes: list[Shape], *, sums: int) -> kernels.Winograd:
        panels = self._panels if self._pictures in shapes else None
        settings = self.tiling, self._channels, panels, sums
        return kernels.Winograd(floats(*shapes), f"winograd {name}", *settings)

    def _transformed(self, weights: Filters) -> Value:
        packed = weights.packed(self._panels.width)
        panels, (taps, depth, _) = packed.shape[0] * packed.shape[1], packed.shape[2:]
        size, target = self._panels.size(depth), self.work.target
        down, across = (side.matrices.filter for side in self.tiling)
        shape = self.tiling.planes, panels * size + SKEW
        large = cost.core.outgrows_caches(bytes_of(shape, "float32").fixed, target)
        if self._panels.dot.scaled:
            results: tuple[ArrayType] = ((shape, "int32"),)
            kernel = kernels.QuantizingFilterTransform
            return kernel(results, down, across, (panels, *packed.shape[2:]), large)(packed)
        strides = (taps * size, size), (size, shape[1])
        past_cache = large and size % target.lanes == 0
        settings = down, across, panels, size, *strides, past_cache
        return kernels.FilterTransform(floats(shape), *settings)(packed)

    def _untransformed(self, sums: Value) -> Value:
        """The sums are for the reversed kernel, so the matrices' rows are reversed too."""
        if sums.ndim == 3 and sums.shape[0] > 1:
            sums = reduce_sum(sums, 0)
        down, across = (transposed(side.matrices.filter)[::-1] for side in self.tiling)
        size = self._channels.pairs
        shape = *self.work.window.size, self._channels.each[1], self.inputs
        strides = (0, sums.shape[-1]), (0, size)
        return kernels.FilterTransform(floats(shape), down, across, 1, size, *strides)(sums)
