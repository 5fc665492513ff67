"""What the generators need to know of a processor. They are otherwise the same for all."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from convolt.backends.cpu.ir.elements import FLOAT32_DOT, Dot


@dataclass(frozen=True)
class InstructionSet:
    name: str
    architectures: tuple[str, ...]
    features: tuple[str, ...]
    lanes: int
    registers: int
    dot: Dot = field(default=FLOAT32_DOT, kw_only=True)


_X86, _ARM = ("x86_64",), ("aarch64", "arm64")
_AVX2 = ("avx2", "fma", "bmi2")
INSTRUCTION_SETS = (  # Widest first.
    InstructionSet("avx512", _X86, (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq"), 16, 32),
    InstructionSet("avx2", _X86, _AVX2, 8, 16),
    InstructionSet("neon", _ARM, (), 4, 32),
    InstructionSet("generic", (), (), 4, 16),
)


@dataclass(frozen=True)
class Target(InstructionSet):
    triple: str
    cache_bytes: int
    """The size of one core's second-level cache."""
    cores: int
    """All that the processor has, not those in use: results must not depend on the threads."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith(_X86)

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(_ARM)


@cache
def host_targets() -> dict[str, Target]:
    """Every target that this processor can run, widest first."""
    triple, size, cores = llvm.get_process_triple(), _cache_bytes(), os.cpu_count() or 1
    return {
        option.name: Target(**vars(option), triple=triple, cache_bytes=size, cores=cores)
        for option in INSTRUCTION_SETS
        if (not option.architectures or triple.startswith(option.architectures))
        and all(llvm.get_host_cpu_features().get(feature) for feature in option.features)
    }


def default_target() -> Target:
    """The widest target, unless CONVOLT_TARGET names another."""
    targets = host_targets()
    name = os.environ.get("CONVOLT_TARGET", "").lower() or next(iter(targets))
    if name not in targets:
        raise ValueError(f"CONVOLT_TARGET is {name!r}; this processor runs {', '.join(targets)}")
    return targets[name]


def _cache_bytes() -> int:
    described = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")  # Linux only; in KiB.
    return (int(described.read_text().strip("K\n")) if described.exists() else 1024) * 1024
