"""LLVM's part: from IR to an object file, and from an object file to callable addresses."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import llvmlite.binding as llvm

from convolt.backends.cpu.target import Target

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
# llvmlite lets one thread at a time into LLVM. Nearly all of the time goes to this one call, which
# is safe side by side as long as each has its own context and machine, as in `assemble`.
llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._lock = nullcontext()


def _machine(target: Target) -> Any:
    # Unless told that VNNI's instruction is fast, LLVM splits it in two.
    tuning = ["fast-dpwssd"] if target.is_x86 else []
    return llvm.Target.from_triple(target.triple).create_target_machine(
        features=",".join(f"+{feature}" for feature in (*target.features, *tuning)),
        opt=2,
        reloc="static" if target.is_x86 else "default",
        jit=True,
    )


def assemble(text: str, target: Target) -> bytes:
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # A fault found later would abort the process.
        # The generators do their own tiling, unrolling and hoisting: little is left to optimise.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(1)))
        return bytes(machine.emit_object(module))


class Library:
    """Loaded machine code. Its addresses are good for as long as this object lives."""

    def __init__(self, code: Sequence[bytes], target: Target) -> None:
        self._code = code  # LLVM reads it in place.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
        for module in code:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(module))
        self._engine.finalize_object()

    def address(self, function: str) -> int:
        return int(self._engine.get_function_address(function))
