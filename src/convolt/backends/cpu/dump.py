"""The program as text, which CONVOLT_DUMP=1 prints after each pass."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import TypeVar

from convolt.backends.cpu.ir.calls import Buffer, Call, ScheduledProgram
from convolt.graph import Program, format_shape

_Form = TypeVar("_Form", Program, ScheduledProgram)


def after(name: str, program: _Form) -> _Form:
    if os.environ.get("CONVOLT_DUMP"):
        lines = _nodes(program) if isinstance(program, Program) else _sections(program)
        print(f"== after {name}", *lines, sep="\n", file=sys.stderr)
    return program


def _nodes(program: Program) -> Iterator[str]:
    names = {node: f"%{number}" for number, node in enumerate(program.nodes)}
    for node, name in names.items():
        words = (getattr(node.op, x) for x in ("title", "function", "name") if hasattr(node.op, x))
        text = " ".join([type(node.op).__name__, *words, *(names[x] for x in node.inputs)])
        yield f"{name} = {text}: {node.dtype} {format_shape(node.shape)}  {node.label}"
    yield from (f"{name} <- {names[x]}" for name, x in (program.outputs | program.updated).items())


def _sections(program: ScheduledProgram) -> Iterator[str]:
    numbers: dict[Buffer, int] = {}
    regions = {"shared": program.shared, "private": program.private}

    def named(x: Buffer) -> str:
        name = getattr(x.source, "name", None) or f"b{numbers.setdefault(x, len(numbers))}"
        places = (f"@{kind}+{at.offsets[x]}" for kind, at in regions.items() if x in at.offsets)
        return (
            name + format_shape(x.shape) + ":bfloat16" * (x.dtype == "bfloat16") + "".join(places)
        )

    def described(call: Call) -> Iterator[str]:
        inputs, outputs = (", ".join(map(named, x)) for x in (call.inputs, call.outputs))
        lines = f", {call.band.lines} lines of part {call.band.part}" if call.band else ""
        yield f"    {call.kernel.title} [{call.label}]{lines}: {inputs} -> {outputs}"
        yield from (f"      {blocking}" for blocking in getattr(call.kernel, "blockings", ()))
        yield from (f"      prefetch {x.size} bytes of {named(x.buffer)}" for x in call.prefetches)

    for section in (x for x in program.sections if x.calls):
        yield type(section).__name__
        for launch in section.launches:
            yield f"  launch: {launch.shards} shards, chunk {launch.chunk}, {launch.tasks} tasks"
            yield from (line for call in launch.calls for line in described(call))
        if not section.launches:
            yield from (line for call in section.calls for line in described(call))
