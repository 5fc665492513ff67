"""From a program to a schedule of kernels: the passes, in order."""

from __future__ import annotations

from dataclasses import dataclass

from convolt.backends.cpu.passes.calls import Launch
from convolt.backends.cpu.passes.epilogues import attach_epilogues
from convolt.backends.cpu.passes.fold import fold_scales
from convolt.backends.cpu.passes.fuse import fuse
from convolt.backends.cpu.passes.in_place import update_in_place
from convolt.backends.cpu.passes.launches import launches
from convolt.backends.cpu.passes.lower import lower
from convolt.backends.cpu.passes.memory import Region, plan_memory
from convolt.backends.cpu.passes.prefetch import plan_prefetches
from convolt.backends.cpu.passes.reform import reform
from convolt.backends.cpu.passes.stages import Sections
from convolt.backends.cpu.target import Target
from convolt.graph import Program


@dataclass(frozen=True)
class Schedule:
    once: list[Launch]
    step: list[Launch]
    shared: Region
    private: Region
    batch: int
    target: Target
    guard: int


def schedule(program: Program, batch: int, target: Target, guard: int = 0) -> Schedule:
    program = fold_scales(program.simplified())
    program = reform(program, batch, target).simplified()
    program = lower(program, batch, target).simplified()
    sections, updates = fuse(program, Sections(program, batch, target))
    attach_epilogues(sections, target)
    update_in_place(sections[-1], updates)
    once, *rest = (launches(*section, batch, target) for section in enumerate(sections))
    step = [launch for section in rest for launch in section]
    shared, private = plan_memory(once, step, batch, guard)
    for launch in step:
        if launch.chunk < batch:
            plan_prefetches(launch, shared.offsets, batch, target)
    return Schedule(once, step, shared, private, batch, target, guard)
