"""Moves a pointwise loop into the product that feeds it: a bias, an activation, a residual sum."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Buffer, Call, ScheduledProgram
from convolt.backends.cpu.ir.sizes import Extent
from convolt.backends.cpu.kernels.epilogue import Epilogue
from convolt.backends.cpu.kernels.loop import Access, Loop, Store
from convolt.backends.cpu.kernels.product import Product
from convolt.backends.cpu.schedule.loop_builder import View
from convolt.backends.cpu.target import Target


def attach_epilogues(program: ScheduledProgram) -> None:
    sections = [section.calls for section in program.sections]
    readers = Counter(x for calls in sections for call in calls for x in call.inputs)
    for calls in sections:
        done: list[Call] = []
        written: dict[Buffer, int] = {}
        for call in calls:
            # A loop can run as soon as the last of its inputs is written.
            place = max((written[x] for x in call.inputs if x in written), default=-1)
            if place >= 0 and (joined := _joined(done[place], call, readers, program.target)):
                done[place] = joined
            else:
                place = len(done)
                done.append(call)
            written.update({x: max(place, written.get(x, place)) for x in call.outputs})
        calls[:] = done


def _joined(first: Call, second: Call, readers: Counter[Buffer], target: Target) -> Call | None:
    product, loop = first.kernel, second.kernel
    if not (isinstance(product, Product) and isinstance(loop, Loop)) or product.epilogue:
        return None
    (result,) = first.outputs
    reads = [access for access in loop.accesses if second.buffers[access.buffer] is result]
    if (
        not result.batched
        or loop.sizes != tuple(map(Extent.of, result.shape))
        or [(x.offset, x.strides) for x in reads] != [View.dense(result, result.shape)[1:3]]
        or loop.reduces
        or any(access.strides[-1] not in (0, 1) for access in loop.accesses)
        or not all(cost.blocks.is_one_pass(x.merged(), target) for x in product.contractions)
    ):
        return None

    inputs = [*first.inputs, *(x for x in second.inputs if x is not result)]
    outputs = second.outputs + [result] * (readers[result] > 1)
    buffers = inputs + outputs

    def renumbered(access: Access) -> Access:
        buffer = second.buffers[access.buffer]
        return replace(access, buffer=len(buffers) if buffer is result else buffers.index(buffer))

    moved = loop.with_accesses(renumbered)
    if result in outputs:
        kept = Store(loop.instructions.index(reads[0]), replace(reads[0], buffer=len(buffers) - 1))
        moved = replace(moved, stores=(*moved.stores, kept))
    whole = tuple(replace(x, blocked=False) for x in product.contractions)
    product = replace(product, contractions=whole, epilogue=Epilogue(moved))
    return Call(product, inputs, outputs, first.label)
