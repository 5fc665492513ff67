"""Builds a Winograd convolution, or both of its gradients, from kernels.

The input gradient is itself a convolution, of the upstream gradient with the reversed kernel. The
kernel gradient is taken as that convolution's, so that both share one transform.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from convolt.backends.cpu import cost
from convolt.backends.cpu.kernels.base import SecondResult, floats
from convolt.backends.cpu.kernels.contraction import Contraction
from convolt.backends.cpu.kernels.product import Product
from convolt.backends.cpu.kernels.tiling import SKEW, Tiling
from convolt.backends.cpu.kernels.winograd import (
    Collect,
    Regrid,
    Spread,
    Winograd,
    plane_products,
    plane_sums,
)
from convolt.backends.cpu.passes.layout import Weights, padded_to
from convolt.backends.winograd import transposed
from convolt.graph import BATCH, Shape, Value, reduce_sum
from convolt.graph.window import Pair


@dataclass(frozen=True)
class Tiled:
    work: cost.winograd.Convolution
    tiling: Tiling

    def convolve(self, name: str, x: Value, weights: Weights) -> Value:
        if replace(self.work, sums=False).fuses(self.tiling):
            kernel = self._kernel(name, [self._pictures], sums=0)
            return kernel(self._padded(x), self._transformed(weights))
        rows = self._spread(self._padded(x), source=True)
        shape = BATCH, self.tiling.tiles, self.tiling.row_size(self.outputs)
        products = self._product(name, shape, self._products(self._width))
        collect = Collect(floats(self._pictures), self.tiling, self.outputs)
        return collect(products(rows, self._transformed(weights)))

    def gradients(
        self, x: Value, upstream: Value, weights: Weights | None
    ) -> tuple[Value, Value | None]:
        """The kernel's gradient and, if the weights are given, the input's."""
        tiling = self.tiling
        patches = padded_to(x, (0, 0), tiling.covered(source=False))
        shape = tiling.planes, self.inputs * self.outputs + SKEW
        if not self.work.fuses(tiling):
            rows = self._spread(self._padded(upstream), source=True)
            layouts = self._layout(self.outputs), self._layout(self.inputs)
            sums = plane_sums(tiling.planes, -tiling.tiles, self.outputs, self.inputs, *layouts)
            left = self._spread(patches, source=False)
            backward = self.convolve("input gradient", upstream, weights) if weights else None
            summed = self._product("kernel gradient", shape, sums)(left, rows)
            return self._untransformed(summed), backward
        parts = cost.winograd.sum_parts(tiling.tiles, self.work.samples, self.work.target)
        if not weights:
            kernel = self._kernel("kernel gradient", [(parts, *shape)], sums=parts)
            return self._untransformed(kernel(self._padded(upstream), patches)), None
        kernel = self._kernel("both gradients", [self._pictures, (parts, *shape)], sums=parts)
        both = kernel(self._padded(upstream), self._transformed(weights), patches)
        return self._untransformed(SecondResult()(both)), both

    @property
    def inputs(self) -> int:
        return self.work.channels[0]

    @property
    def outputs(self) -> int:
        return self.work.channels[1]

    @property
    def _pictures(self) -> Shape:
        return BATCH, *self.tiling.picture, self.outputs

    @property
    def _width(self) -> int:
        return cost.blocks.best_tile(
            self._products(None).merged(), self.work.samples, self.work.target
        ).width

    def _layout(self, channels: int) -> Pair:
        return self.tiling.row_size(channels), channels

    def _padded(self, x: Value) -> Value:
        top, left = (side.before // side.spacing for side in self.tiling)
        return padded_to(x, (top, left), self.tiling.covered(source=True))

    def _spread(self, x: Value, *, source: bool) -> Value:
        shape = BATCH, self.tiling.tiles, self.tiling.row_size(x.shape[3])
        return Spread(floats(shape), self.tiling, x.shape[3], source)(x)

    def _products(self, width: int | None) -> Contraction:
        layouts = self._layout(self.inputs), self._layout(self.outputs)
        planes, tiles = self.tiling.planes, -self.tiling.tiles
        return plane_products(planes, tiles, self.inputs, self.outputs, *layouts, width)

    def _product(self, name: str, shape: Shape, contraction: Contraction) -> Product:
        flops = -2 * self.tiling.direct_products * self.inputs * self.outputs
        return Product(floats(shape), f"winograd {name}", (contraction,), flops)

    def _kernel(self, name: str, shapes: list[Shape], *, sums: int) -> Winograd:
        width = self._width if self._pictures in shapes else None
        sizes = *self.work.channels, self.work.samples
        return Winograd(floats(*shapes), f"winograd {name}", self.tiling, *sizes, width, sums)

    def _transformed(self, weights: Weights) -> Value:
        packed = weights.packed(self._width)
        _, panels, taps, depth, width = packed.shape
        size = depth * width
        down, across = (side.matrices.kernel for side in self.tiling)
        shape = self.tiling.planes, panels * size + SKEW
        regrid = Regrid(
            floats(shape), down, across, panels, size, (taps * size, size), (size, shape[1])
        )
        return regrid(packed)

    def _untransformed(self, sums: Value) -> Value:
        """Reversing the matrices' rows undoes the reversal of the taps."""
        if sums.ndim == 3 and sums.shape[0] > 1:
            sums = reduce_sum(sums, 0)
        down, across = (transposed(side.matrices.kernel)[::-1] for side in self.tiling)
        size = self.inputs * self.outputs
        shape = *self.work.window.size, self.outputs, self.inputs
        return Regrid(floats(shape), down, across, 1, size, (0, sums.shape[-1]), (0, size))(sums)
