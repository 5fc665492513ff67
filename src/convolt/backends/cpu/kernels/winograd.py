"""Winograd convolution: transform tiles, multiply plane by plane, and transform back.

With many tiles for each weight, `Winograd` does all three on a block of tiles while it is in the
cache. With few, the weights are what must stay there: `InputTransform`, a `Product` and
`OutputTransform` then each take the whole batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.contraction import Axis, Blocking, Contraction
from convolt.backends.cpu.ir.elements import Dot
from convolt.backends.cpu.ir.sizes import Extent, ceil_div
from convolt.backends.cpu.kernels.base import KernelEmitter, KernelOp
from convolt.backends.cpu.kernels.operands import scratch_size
from convolt.backends.cpu.kernels.product import Multiplication
from convolt.backends.cpu.kernels.quantization import quantize_columns
from convolt.backends.cpu.kernels.tiling import SKEW, Tiling
from convolt.backends.cpu.kernels.transforms import transform
from convolt.backends.winograd import Matrix
from convolt.graph import Shape
from convolt.graph.window import Pair


class Channels(NamedTuple):
    inputs: int
    outputs: int
    groups: int

    @property
    def each(self) -> Pair:
        """Those of one group."""
        return self.inputs // self.groups, self.outputs // self.groups

    @property
    def pairs(self) -> int:
        """The weights of one tap, or one plane."""
        return self.inputs * self.outputs // self.groups


class Panels(NamedTuple):
    """How the transformed weights are packed."""

    width: int
    dot: Dot

    def size(self, depth: int) -> int:
        return self.dot.panel_words(depth, self.width) if self.dot.scaled else depth * self.width


def plane_products(
    planes: int, tiles: Extent, channels: Channels, source: Pair, target: Pair, panels: Panels
) -> Contraction:
    """Tiles times weights. Layouts are (tile stride, plane stride)."""
    (inputs, outputs), (width, dot) = channels.each, panels
    group = ceil_div(outputs, width) * panels.size(inputs)
    plane = Axis.of(planes, source[1], channels.groups * group + SKEW, target[1])
    return Contraction(
        planes=(plane, Axis.of(channels.groups, inputs, group, outputs)),
        rows=(Axis(tiles, a=source[0], c=target[0]),),
        depth=(Axis.of(inputs, a=1, b=width // dot.depth),),
        columns=outputs,
        panel=(width, panels.size(inputs)),
        quantized=dot.scaled,
    )


def plane_sums(
    planes: int, tiles: Extent, channels: Channels, left: Pair, right: Pair
) -> Contraction:
    """The transformed kernel's gradient: for each plane, a sum over tiles of outer products."""
    columns, rows = channels.each
    plane = Axis.of(planes, left[1], right[1], channels.pairs + SKEW)
    return Contraction(
        planes=(plane, Axis.of(channels.groups, rows, columns, columns)),
        rows=(Axis.of(rows, a=1, c=channels.inputs),),
        depth=(Axis(tiles, a=left[0], b=right[0]),),
        columns=columns,
    )


@dataclass(frozen=True)
class FilterTransform(KernelOp):
    """Transforms weights, or their gradient. Strides are those of (panel, place in the grid)."""

    down: Matrix
    across: Matrix
    panels: int
    size: int
    source: Pair
    target: Pair
    past_cache: bool = False

    title = "winograd filter transform"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        lanes = e.target.lanes
        strides = len(self.across[0]) * self.source[1], self.source[1]
        with e.share([self.panels, ceil_div(self.size, lanes)]) as (panel, piece):
            source = buffers[0] + panel * self.source[0] + piece * lanes
            target = buffers[1] + panel * self.target[0] + piece * lanes
            for count in e.cases(piece, self.size, lanes):
                for i, j, value in transform(self.down, self.across, source, strides, count):
                    place = target + (i * len(self.across) + j) * self.target[1]
                    place.store(value, count, past_cache=self.past_cache)
        if self.past_cache:
            e.write("fence seq_cst")


@dataclass(frozen=True)
class QuantizingFilterTransform(KernelOp):
    """Transforms packed weights twice: for their lengths, and then to store them as integers."""

    down: Matrix
    across: Matrix
    packed: Shape
    """The panels, taps, depth and width of the weights."""
    past_cache: bool

    title = "winograd filter transform"

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        (panels, taps, depth, width), (planes, plane) = self.packed, self.results[0][0]
        lanes, tap = e.target.lanes, depth * width
        strides, size = (
            (len(self.across[0]) * tap, tap),
            e.target.scaled_dot.panel_words(depth, width),
        )
        with e.share([panels, width // lanes]) as (panel, vector):
            source = buffers[0] + panel * taps * tap + vector * lanes
            first = buffers[1] + panel * size + vector * lanes

            def read(row: Index) -> Iterator[Register]:
                grid = transform(self.down, self.across, source + row * width, strides, lanes)
                return (value for *_, value in grid)

            targets = [first + number * plane for number in range(planes)]
            quantize_columns(e, read, depth, targets, width, past_cache=self.past_cache)
        if self.past_cache:
            e.write("fence seq_cst")


@dataclass(frozen=True)
class InputTransform(KernelOp):
    tiling: Tiling
    channels: int
    source: bool

    title = "winograd input transform"

    def takes_bfloat16(self, buffer: int) -> bool:
        return buffer == 0

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        (pictures, rows), channels = buffers, self.channels
        with e.share([e.count * self.tiling.tiles]) as (tile,):
            row = rows + tile * self.tiling.row_size(channels)
            self.tiling.transform_input(tile, pictures, channels, self.source, row, channels)


@dataclass(frozen=True)
class OutputTransform(KernelOp):
    tiling: Tiling
    channels: int

    title = "winograd output transform"

    def takes_bfloat16(self, buffer: int) -> bool:
        return buffer == 1

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        rows, pictures = buffers
        with e.share([e.count * self.tiling.tiles]) as (tile,):
            row = rows + tile * self.tiling.row_size(self.channels)
            self.tiling.transform_output(tile, row, self.channels, pictures, self.channels)


@dataclass(frozen=True)
class Winograd(KernelOp):
    """Inputs: padded pictures; the transformed weights, if it has their `panels`; and, if
    `sums`, pictures the size of the result. Results: the convolution, and the sums, likewise.

    On the way back one transform of the upstream gradient thus serves both gradients.
    """

    title: str
    tiling: Tiling
    channels: Channels
    panels: Panels | None
    sums: int
    """How many sets of sums the tasks keep: 0 for none, and 1 in a stage."""
    block: int = 0
    """How many tiles go through the transforms and the products together."""
    blockings: tuple[Blocking, ...] = ()

    @property
    def multiply_adds(self) -> Extent:
        return self._channel_pairs * self.tiling.tiles * self.tiling.planes

    @property
    def flops(self) -> Extent:
        return self._channel_pairs * self.tiling.direct_products * 2

    def takes_bfloat16(self, buffer: int) -> bool:
        return True

    @property
    def _channel_pairs(self) -> Extent:
        return Extent(per_sample=self.channels.pairs * len(self.results))

    @property
    def _layouts(self) -> tuple[Pair, Pair]:
        """(Tile stride, plane stride) in the scratch, for the first input and for the last."""
        inputs, outputs, _ = self.channels
        wide = max(inputs, outputs) if self.panels else inputs
        return (wide, self.block * wide + SKEW), (outputs, self.block * outputs + SKEW)

    @property
    def scratch(self) -> int:
        return self._transformed_size + scratch_size(self.blockings)

    @property
    def _transformed_size(self) -> int:
        """Each plane's products overwrite the tiles of the plane before, so there is one extra."""
        (_, tiles), (_, patches) = self._layouts
        return (self.tiling.planes + 1) * tiles + bool(self.sums) * self.tiling.planes * patches

    @property
    def _grain(self) -> int:
        """Products take whole pictures, or else a whole block. Surplus rows are never read."""
        return self.block if self.block % self.tiling.tiles else self.tiling.tiles

    def products(self) -> list[tuple[Contraction, int]]:
        """Those of one block, each with its most samples: tiles for the sums, and else grains."""
        planes, (layout, patches), grain = self.tiling.planes, self._layouts, self._grain
        channels = self.channels
        sums = plane_sums(planes, Extent(per_sample=1), channels, patches, layout)
        rows = Extent(grain) if grain == self.block else Extent(per_sample=grain)
        wanted = [(sums, self.block)] if self.sums else []
        if self.panels:
            conv = plane_products(planes, rows, channels, layout, layout, self.panels)
            wanted.append((conv, self.block // grain))
        # Depth stays whole: a shard with no tiles must store zeros, and products overwrite inputs.
        return [(replace(product, blocked=False).merged(), count) for product, count in wanted]

    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        tiling, (inputs, outputs, _), block = self.tiling, self.channels, self.block
        pictures, *others, products = buffers
        operands, results = others[: len(self.results)], others[len(self.results) :]
        (stride, plane), (patch_stride, patch_plane) = self._layouts
        rows, patches = products + plane, products + (tiling.planes + 1) * plane
        spare = (products + self._transformed_size).as_type(products.element)
        tiles: Index = e.count * tiling.tiles
        blocks = ceil_div(tiles, block)
        shards, rounds = (self.sums, ceil_div(blocks, self.sums)) if self.sums else (blocks, 1)

        with e.share([shards]) as (shard,), e.loop(rounds) as turn:
            start = e.index((shard * rounds + turn) * block)
            count: Index = e.index(tiles - start).at_most(block).at_least(0)
            with e.loop(count) as row:
                tile = start + row
                tiling.transform_input(tile, pictures, inputs, True, rows + row * stride, plane)
                if self.sums:
                    last, patch = operands[-1], patches + row * patch_stride
                    tiling.transform_input(tile, last, outputs, False, patch, patch_plane)
            if self.sums:
                sums = results[-1] + shard * (tiling.planes * (self.channels.pairs + SKEW))
                summing = Multiplication(e, self.blockings[0], [patches, rows, sums], spare, count)
                summing.emit(e.fresh & e.index(turn).equals(0), shared=False)
            if self.panels:
                arrays, grains = [rows, operands[0], products], ceil_div(count, self._grain)
                multiplying = Multiplication(e, self.blockings[-1], arrays, spare, grains)
                multiplying.emit(e.fresh, shared=False)
                with e.loop(count) as row:
                    source = products + row * stride
                    tiling.transform_output(start + row, source, plane, results[0], outputs)
