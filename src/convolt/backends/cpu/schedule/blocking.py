"""Chooses each product's register tile and cache blocks, now that its chunk of samples is known."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Buffer, ScheduledProgram
from convolt.backends.cpu.kernels.base import Kernel
from convolt.backends.cpu.kernels.product import Product
from convolt.backends.cpu.kernels.winograd import Winograd


def choose_blocking(program: ScheduledProgram) -> None:
    blocked = cache(partial(_blocked, program=program))
    for launch in program.launches:
        for call in launch.calls:
            call.kernel = blocked(call.kernel, call.band.most_lines if call.band else launch.chunk)
            if call.kernel.scratch:
                call.scratch = [Buffer((call.kernel.scratch,), "float32")]


def _blocked(kernel: Kernel, chunk: int, program: ScheduledProgram) -> Kernel:
    target = program.target
    if isinstance(kernel, Product):
        may_merge = kernel.epilogue.is_even if kernel.epilogue else None
        products = [(x.merged(may_merge), chunk) for x in kernel.contractions]
    elif isinstance(kernel, Winograd):
        tiles, size = kernel.tiling.tiles, replace(kernel, block=1).scratch
        block = cost.winograd.block_tiles(tiles * chunk, size, tiles * program.batch, target)
        kernel = replace(kernel, block=block)
        products = kernel.products()
    else:
        return kernel
    return replace(kernel, blockings=tuple(cost.blocks.blocking(*x, target) for x in products))
