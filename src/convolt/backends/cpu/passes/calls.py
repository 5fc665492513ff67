"""What the later passes work on: calls of kernels, on buffers."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convolt.backends.cpu.kernels.base import Kernel
from convolt.graph import BATCH, DType, Shape
from convolt.graph.leaves import Leaf


@dataclass(frozen=True)
class Output(Leaf):
    name: str


@dataclass(eq=False)
class Buffer:
    shape: Shape
    dtype: DType
    source: Leaf | None = None
    """What holds the memory, if not the arena."""
    reduction: str = "sum"
    """How the parts of the batch are joined, if a stage sums over the batch into this."""

    @property
    def batched(self) -> bool:
        return self.shape[:1] == (BATCH,)

    @property
    def bytes(self) -> int:
        """The size: of one sample, if the buffer is batched."""
        return abs(math.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def bytes_for(self, samples: int) -> int:
        return self.bytes * (samples if self.batched else 1)


class Ahead(NamedTuple):
    """Bytes to prefetch, counted from where the current chunk starts in a buffer."""

    buffer: Buffer
    start: int
    size: int


@dataclass(eq=False)
class Call:
    kernel: Kernel
    inputs: list[Buffer]
    outputs: list[Buffer]
    label: str
    scratch: list[Buffer] = field(default_factory=list)
    ahead: list[Ahead] = field(default_factory=list)

    @property
    def buffers(self) -> list[Buffer]:
        return [*self.inputs, *self.outputs, *self.scratch]


@dataclass(eq=False)
class Launch:
    """Calls that run between two meetings of the threads.

    Either the batch is cut into `parts`, each going through all calls `chunk` samples at a time,
    or one call is cut into `tasks`.
    """

    calls: list[Call]
    parts: int
    chunk: int
    tasks: int = 1
    per_part_buffers: dict[Buffer, int] = field(default_factory=dict)
    """The buffers of which each part has its own piece, with the bytes in a piece."""
