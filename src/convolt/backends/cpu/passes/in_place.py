"""Writes each variable's new value over the old one, as soon as nothing needs the old one."""

from __future__ import annotations

import math

from convolt.backends.cpu.kernels.loop import Access, Loop, Store
from convolt.backends.cpu.passes.calls import Buffer, Call
from convolt.graph.leaves import Leaf


def update_in_place(calls: list[Call], updates: dict[Leaf, Buffer]) -> None:
    """`calls` is the step's last section, which computes every update. Copies may be added."""
    last_reader = {x.source: index for index, call in enumerate(calls) for x in call.inputs}
    writer = {buffer: index for index, call in enumerate(calls) for buffer in call.outputs}
    for variable, new in updates.items():
        read, written = last_reader.get(variable, -1), writer[new]
        if read < written or (read == written and _reads_in_step(calls[written], variable, new)):
            new.source = variable
        else:
            source, target = Access(0, 0, (1,)), Access(1, 0, (1,))
            copy = Loop((math.prod(new.shape),), (source,), (Store(0, target),))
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
