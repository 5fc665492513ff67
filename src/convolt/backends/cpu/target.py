"""What the generators need to know of a processor. They are otherwise the same for all."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import llvmlite.binding as llvm

from convolt.backends.cpu.ir.elements import (
    AVX2_DOT,
    AVX512_VNNI_DOT,
    AVX_VNNI_DOT,
    FLOAT32_DOT,
    PAIRED_DOT,
    Dot,
)


@dataclass(frozen=True)
class InstructionSet:
    name: str
    architectures: tuple[str, ...]
    features: tuple[str, ...]
    lanes: int
    registers: int
    int16_dot: Dot | None
    """For mixed precision, if there is one that beats float32."""


_X86, _ARM = ("x86_64",), ("aarch64", "arm64")
_AVX2 = ("avx2", "fma", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")
INSTRUCTION_SETS = (  # Fastest first.
    InstructionSet("avx512-vnni", _X86, (*_AVX512, "avx512vnni"), 16, 32, AVX512_VNNI_DOT),
    InstructionSet("avx512", _X86, _AVX512, 16, 32, None),
    InstructionSet("avx-vnni", _X86, (*_AVX2, "avxvnni"), 8, 16, AVX_VNNI_DOT),
    InstructionSet("avx2", _X86, _AVX2, 8, 16, AVX2_DOT),
    InstructionSet("neon", _ARM, (), 4, 32, None),
    InstructionSet("generic", (), (), 4, 16, None),
)
_WITH_ADDERS = ("znver5",)
"""Processors on which products in pairs were measured to gain."""


@dataclass(frozen=True)
class Target(InstructionSet):
    triple: str
    cache_bytes: int
    """The size of one core's second-level cache."""
    cores: int
    """All that the processor has, not those in use: results must not depend on the threads."""
    mixed: bool = False
    """Whether 16-bit numbers are used where they pay."""
    pairs: bool = False
    """Whether it has adders beside its multipliers, and the registers to multiply in pairs."""

    @property
    def scaled_dot(self) -> Dot:
        """The fastest, for products that can afford to scale their operands first."""
        if self.mixed and self.int16_dot:
            return self.int16_dot
        return PAIRED_DOT if self.pairs else FLOAT32_DOT

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith(_X86)

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(_ARM)


@cache
def host_targets() -> dict[str, Target]:
    """Every target that this processor can run, fastest first."""
    triple, size, cores = llvm.get_process_triple(), _cache_bytes(), os.cpu_count() or 1
    adders = llvm.get_host_cpu_name() in _WITH_ADDERS
    host = partial(Target, triple=triple, cache_bytes=size, cores=cores)
    return {
        option.name: host(**vars(option), pairs=adders and option.lanes == 16)
        for option in INSTRUCTION_SETS
        if (not option.architectures or triple.startswith(option.architectures))
        and all(llvm.get_host_cpu_features().get(feature) for feature in option.features)
    }


def default_target(*, mixed: bool = False) -> Target:
    """The fastest target, unless CONVOLT_TARGET names another."""
    targets = host_targets()
    name = os.environ.get("CONVOLT_TARGET", "").lower() or next(iter(targets))
    if name not in targets:
        raise ValueError(f"CONVOLT_TARGET is {name!r}; this processor runs {', '.join(targets)}")
    return replace(targets[name], mixed=mixed and targets[name].int16_dot is not None)


def _cache_bytes() -> int:
    described = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")  # Linux only; in KiB.
    return (int(described.read_text().strip("K\n")) if described.exists() else 1024) * 1024
