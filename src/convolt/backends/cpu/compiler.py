"""From a program to scheduled calls of kernels: the passes, in order."""

from __future__ import annotations

from convolt.backends.cpu import dump
from convolt.backends.cpu.ir.calls import ScheduledProgram
from convolt.backends.cpu.lowering.lower import lower
from convolt.backends.cpu.rewrite.fold import fold_scales
from convolt.backends.cpu.rewrite.linear import merge_branches, pool_first
from convolt.backends.cpu.rewrite.pieces import work_on_pieces
from convolt.backends.cpu.rewrite.reform import reform
from convolt.backends.cpu.rewrite.upsampling import absorb_upsampling
from convolt.backends.cpu.schedule.bands import cut_into_bands
from convolt.backends.cpu.schedule.blocking import choose_blocking
from convolt.backends.cpu.schedule.epilogues import attach_epilogues
from convolt.backends.cpu.schedule.fuse import fuse
from convolt.backends.cpu.schedule.in_place import update_in_place
from convolt.backends.cpu.schedule.launches import plan_launches
from convolt.backends.cpu.schedule.memory import plan_memory
from convolt.backends.cpu.schedule.prefetch import plan_prefetches
from convolt.backends.cpu.schedule.stages import Placement
from convolt.backends.cpu.schedule.storage import narrow_storage
from convolt.backends.cpu.target import Target
from convolt.backends.order import ordered
from convolt.graph import Program


def schedule(program: Program, batch: int, target: Target, guard: int = 0) -> ScheduledProgram:
    program = dump.after("simplify", program.simplified())
    program = dump.after("upsampling", absorb_upsampling(program))
    program = dump.after("pieces", work_on_pieces(program))
    program = dump.after("fold", fold_scales(program))
    program = dump.after("linear", merge_branches(pool_first(program)))
    program = dump.after("reform", reform(program, batch, target).simplified())
    program = dump.after("order", ordered(program))
    program = dump.after("lower", lower(program, batch, target).simplified())
    sections, updates = fuse(program, Placement(program, batch, target))
    scheduled = dump.after("fuse", ScheduledProgram(sections, updates, batch, target, guard))
    for name, run in {
        "epilogues": attach_epilogues,
        "in_place": update_in_place,
        "launches": plan_launches,
        "bands": cut_into_bands,
        "blocking": choose_blocking,
        "storage": narrow_storage,
        "memory": plan_memory,
        "prefetch": plan_prefetches,
    }.items():
        run(scheduled)
        dump.after(name, scheduled)
    return scheduled
