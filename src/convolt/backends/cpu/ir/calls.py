"""A program after fusion: sections, which hold calls of kernels, which work on buffers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from convolt.backends.cpu.ir.elements import ELEMENTS, Storage, bytes_of
from convolt.backends.cpu.ir.sizes import Extent
from convolt.backends.cpu.kernels.base import Kernel
from convolt.backends.cpu.plan import Start
from convolt.backends.cpu.target import Target
from convolt.graph import BATCH, Shape
from convolt.graph.leaves import Leaf, NamedLeaf


class Output(NamedLeaf):
    """The array in which one of the program's outputs is returned."""


@dataclass(eq=False)
class Buffer:
    shape: Shape
    dtype: Storage
    source: Leaf | None = None
    """What holds the memory, if not the arena."""
    reduction: str = "sum"
    """How the shards' results are joined, if a stage reduces over the batch into this."""

    @property
    def batched(self) -> bool:
        return self.shape[:1] == (BATCH,)

    @property
    def bytes(self) -> Extent:
        return bytes_of(self.shape, self.dtype)

    @property
    def element_bytes(self) -> int:
        return ELEMENTS[self.dtype].bytes


class Prefetch(NamedTuple):
    """Bytes to fetch early, counted from where the current chunk starts in a buffer."""

    buffer: Buffer
    start: int
    size: int


class Band(NamedTuple):
    """Some lines of one sample, which a call takes in place of its chunk of samples."""

    part: int
    """Of the picture. Each part is one task's."""
    lines: int
    most_lines: int
    """In any band of this kernel."""
    starts: list[int]
    """For each input and output, the element at which the kernel's view of it starts."""
    stops: list[int]
    """For each, the end of the elements that it touches."""
    start: Start


@dataclass(eq=False)
class Call:
    kernel: Kernel
    inputs: list[Buffer]
    outputs: list[Buffer]
    label: str
    scratch: list[Buffer] = field(default_factory=list)
    prefetches: list[Prefetch] = field(default_factory=list)
    band: Band | None = None

    @property
    def buffers(self) -> list[Buffer]:
        return [*self.inputs, *self.outputs, *self.scratch]


@dataclass(eq=False)
class Launch:
    """Calls that run between two barriers, at which all threads wait for each other.

    Either the batch is cut into `shards`, each going through all calls `chunk` samples at a time,
    or one call is cut into `tasks`. Calls in bands have a task for each part of the picture.
    """

    calls: list[Call]
    shards: int
    chunk: int
    tasks: int = 1
    shard_strides: dict[Buffer, int] = field(default_factory=dict)
    """The buffers in which each shard keeps its own sums, and the bytes from one to the next."""


@dataclass(eq=False)
class Section:
    """A stretch of the program. Sections compare by the order in which they run."""

    number: int
    calls: list[Call] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)

    def __lt__(self, other: Section) -> bool:
        return self.number < other.number


class Once(Section):
    """What is the same in every step. It runs again only when a variable has changed."""


class Stage(Section):
    """A few samples at a time go through all calls, so what passes between them stays in cache."""


class Serial(Section):
    """Each call finishes the whole batch before the next one starts."""


@dataclass
class Region:
    offsets: dict[Buffer, int] = field(default_factory=dict)
    spans: list[tuple[int, int]] = field(default_factory=list)
    """Where each buffer starts and ends."""
    size: int = 0


@dataclass
class ScheduledProgram:
    """`fuse` makes it, and each later pass fills in more. The first section is the `Once`."""

    sections: list[Section]
    updates: dict[Leaf, Buffer]
    """The buffer that holds each updated variable's new value."""
    batch: int
    target: Target
    guard: int = 0
    shared: Region = field(default_factory=Region)
    private: Region = field(default_factory=Region)

    @property
    def launches(self) -> list[Launch]:
        return [launch for section in self.sections for launch in section.launches]
