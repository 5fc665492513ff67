"""In mixed precision, keeps large activations and their gradients as bfloat16.

That halves the traffic of the loops between products, which wait for memory and little else.
"""

from __future__ import annotations

from collections.abc import Iterator

from convolt.backends.cpu import cost
from convolt.backends.cpu.ir.calls import Buffer, Call, ScheduledProgram
from convolt.backends.cpu.kernels.loop import Access, Apply, Loop
from convolt.backends.cpu.kernels.product import Product


def narrow_storage(program: ScheduledProgram) -> None:
    if not program.target.mixed:
        return
    calls = [call for launch in program.launches for call in launch.calls]
    samples: dict[Buffer, int] = {}
    for launch in program.launches:
        for buffer in {x for call in launch.calls for x in call.buffers}:
            samples[buffer] = program.batch if buffer in samples else launch.chunk
    refused = {x for c in calls for n, x in enumerate(c.buffers) if not c.kernel.takes_bfloat16(n)}
    for buffer in _activations(calls) - refused - _compared(calls):
        size = buffer.bytes.per_sample * samples[buffer]
        if not buffer.source and cost.precision.narrows_storage(size, program.target):
            buffer.dtype = "bfloat16"


def _activations(calls: list[Call]) -> set[Buffer]:
    """What comes from a product. Other floats, such as coordinates, may need all their digits."""
    found: set[Buffer] = set()
    for call in calls:
        if call.kernel.multiply_adds.at(1) or not found.isdisjoint(call.inputs):
            found.update(call.outputs)
    return {x for x in found if x.batched and x.dtype == "float32"}


def _compared(calls: list[Call]) -> set[Buffer]:
    """What leads to a test of equality, as in a maximum's gradient. Rounding one side fails it."""
    found: set[Buffer] = set()
    for call in reversed(calls):
        kernel = call.kernel
        loop = kernel.epilogue.loop if isinstance(kernel, Product) and kernel.epilogue else kernel
        if isinstance(loop, Loop):
            found.update(x for x in _leading_to(loop, call.buffers, found) if x.dtype == "float32")
        elif not kernel.multiply_adds.at(1) and not found.isdisjoint(call.outputs):
            found.update(call.inputs)
    return found


def _leading_to(loop: Loop, buffers: list[Buffer], exact: set[Buffer]) -> Iterator[Buffer]:
    """The buffers that a loop reads for its own tests of equality, or for exact results."""
    wanted = {x.instruction for x in loop.stores if buffers[x.access.buffer] in exact}
    for number, step in reversed(list(enumerate(loop.instructions))):
        if isinstance(step, Apply) and (number in wanted or step.function == "equal"):
            wanted.update(step.operands)
        elif isinstance(step, Access) and number in wanted:
            yield buffers[step.buffer]
