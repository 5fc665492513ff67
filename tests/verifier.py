"""What must hold after each pass of the CPU compiler. A failure names the pass."""

import itertools
from unittest import mock

from convolt.backends.cpu import dump
from convolt.backends.cpu.ir.calls import Once, Output, Stage
from convolt.backends.cpu.ir.sizes import Extent
from convolt.backends.cpu.kernels.loop import Loop
from convolt.graph import Program
from convolt.graph.differentiation import Mark
from convolt.graph.leaves import Constant, Rows, Variable
from convolt.graph.pooling import PoolOp
from convolt.graph.products import ConvOp, MatMul
from convolt.graph.shapes import Gather


def verified():
    """A context in which every compilation is checked."""
    show, interface = dump.after, {}

    def after(name, program):
        try:
            if isinstance(program, Program):
                results = program.outputs | program.updated
                found = {key: (x.shape, x.dtype) for key, x in results.items()}
                interface[name] = found
                assert found == interface["simplify"], "the results have changed shape or type"
                verify_graph(program, lowered=name == "lower")
            else:
                verify_calls(program)
                verify_memory(program)
        except AssertionError as error:
            raise AssertionError(f"after the pass {name}: {error}") from error
        return show(name, program)

    return mock.patch.object(dump, "after", after)


def verify_graph(program, lowered):
    gone = Mark | ConvOp | MatMul | PoolOp | Gather | Rows if lowered else Mark
    known = set()
    for node in program.nodes:
        assert known.issuperset(node.inputs), f"{node} comes before one of its inputs"
        assert not isinstance(node.op, gone), f"{node} is left over"
        known.add(node)


def verify_calls(program):
    """Each buffer is written whole before it is read, and loops stay inside their buffers."""
    written, read = set(), set()
    for section in program.sections:
        calls = [call for launch in section.launches for call in launch.calls] or section.calls
        partial = {x for call in section.calls for x in call.outputs if not x.batched}
        for call in calls:
            title = call.kernel.title
            for x in call.inputs:
                assert x.source or x in written, f"{title} reads {x}, which nothing has written"
                assert not isinstance(x.source, Output), f"{title} reads an output"
                if isinstance(section, Stage) and call in section.calls:
                    assert x not in partial, f"{title} reads a sum before its stage has ended"
            assert call.band or read.isdisjoint(call.outputs), (
                f"{title} writes what was read too early"
            )
            if isinstance(section, Once):
                assert not any(x.batched for x in call.buffers), f"{title} needs a batch"
            else:
                changed = {x.source for x in written if isinstance(x.source, Variable)}
                stale = [x for x in call.inputs if x.source in changed]
                assert not stale, f"{title} reads {stale} after the update"
            if isinstance(call.kernel, Loop):
                verify_loop(call)
            read.update(call.inputs)
            written.update(call.outputs)


def verify_loop(call):
    band = call.band
    for access, samples in itertools.product(
        call.kernel.accesses, [band.lines] if band else (1, 2)
    ):
        buffer = call.buffers[access.buffer]
        first = access.offset + (band.starts[access.buffer] if band else 0)
        steps = zip(call.kernel.sizes, access.strides, strict=True)
        last = first + sum((size.at(samples) - 1) * stride for size, stride in steps)
        room = Extent.of(*buffer.shape).at(1 if band else samples)
        assert 0 <= first <= last < room, f"a loop reaches outside {buffer}"


def verify_memory(program):
    """Buffers that are in use at the same time do not overlap."""
    steps = [(launch, call) for launch in program.launches for call in launch.calls]
    once = {x for launch in program.sections[0].launches for c in launch.calls for x in c.outputs}
    for region in (program.shared, program.private):
        lives = {}
        for moment, (launch, call) in enumerate(steps):
            # Threads run the calls of a launch at different times, so it counts as one moment.
            now = program.launches.index(launch) if region is program.shared else moment
            samples = program.batch if region is program.shared else launch.chunk
            for x in (x for x in call.buffers if x in region.offsets):
                first = lives[x][0] if x in lives else now
                lasting = isinstance(x.source, Constant) or (
                    x in once and call not in program.sections[0].calls
                )
                last = len(steps) if lasting else now
                start = region.offsets[x]
                lives[x] = 0 if x.source else first, last, start, start + x.bytes.at(samples)
        for (x, a), (y, b) in itertools.combinations(lives.items(), 2):
            apart = a[1] < b[0] or b[1] < a[0] or a[3] <= b[2] or b[3] <= a[2]
            assert apart, f"{x} and {y} overlap"
        assert all(end <= region.size for *_, end in lives.values()), "a region is too small"
