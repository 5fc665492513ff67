"""Writes each variable's new value over the old one, as soon as nothing needs the old one."""

from __future__ import annotations

from convolt.backends.cpu.ir.calls import Buffer, Call, ScheduledProgram
from convolt.backends.cpu.ir.sizes import Extent
from convolt.backends.cpu.kernels.loop import Access, Loop, Store
from convolt.graph.leaves import Leaf


def update_in_place(program: ScheduledProgram) -> None:
    calls = program.sections[-1].calls  # These compute every update.
    last_reader = {x.source: index for index, call in enumerate(calls) for x in call.inputs}
    writer = {buffer: index for index, call in enumerate(calls) for buffer in call.outputs}
    for variable, new in program.updates.items():
        read, written = last_reader.get(variable, -1), writer[new]
        if read < written or (read == written and _reads_in_step(calls[written], variable, new)):
            new.source = variable
        else:
            source, target = Access(0, 0, (1,)), Access(1, 0, (1,))
            copy = Loop((Extent.of(*new.shape),), (source,), (Store(0, target),))
            calls.append(Call(copy, [new], [Buffer(new.shape, new.dtype, variable)], ""))


def _reads_in_step(call: Call, variable: Leaf, new: Buffer) -> bool:
    """Whether a loop reads each old element only where it writes the new one."""
    assert isinstance(call.kernel, Loop)
    buffers = call.buffers
    accesses = [
        (access.offset, access.strides)
        for access in call.kernel.accesses
        if buffers[access.buffer] is new or buffers[access.buffer].source == variable
    ]
    return len(set(accesses)) == 1
