"""What all kernels share: how they are called, and how their work is split among tasks."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from convolt.backends.cpu.emitter import Emitter
from convolt.backends.cpu.registers import ELEMENTS, Index, Pointer, Register
from convolt.backends.cpu.target import Target
from convolt.graph import DType, Shape, Value
from convolt.graph.value import Op

Layout: TypeAlias = tuple[Shape, DType]

KERNEL_PARAMETERS = ("ptr", "i64", "i64", "i64", "i64")
"""The buffers' addresses, the count of samples, the task, the count of tasks, and `fresh`."""
LINE_BYTES = 64


class Prefetcher:
    """Fetches ranges of memory bit by bit, in step with a kernel's `work` in multiply-adds."""

    def __init__(
        self, e: Emitter, starts: Sequence[Pointer], sizes: Sequence[int], work: int
    ) -> None:
        self.e, self.ranges, self.work = e, list(zip(starts, sizes, strict=True)), work
        self.done = e.variable(e.index(0))

    def advance(self, work: Index) -> None:
        before = self.done.get()
        self.done.set(after := before + work)
        for start, size in self.ranges:
            # Lines for each multiply-add, in fixed point.
            rate = size * 2**24 // (LINE_BYTES * self.work)
            with self.e.loop(after * rate >> 24, before * rate >> 24) as line:
                (start + line * LINE_BYTES).prefetch()


class KernelEmitter(Emitter):
    """The emitter of one kernel. As in shapes, a negative size is that many for each sample."""

    def __init__(self, target: Target, planned: int, alone: bool) -> None:
        super().__init__(target, KERNEL_PARAMETERS)
        self.planned = planned
        """The most samples that a call brings."""
        self.alone = alone
        """Whether one task does the whole call, as in a stage."""
        self._buffers, self.count, self._task, self._tasks, fresh = self.parameters
        self.fresh = fresh > 0
        """False if sums over the batch go on from those of earlier samples."""
        self.prefetcher: Prefetcher | None = None

    def buffers(self, dtypes: Sequence[DType]) -> list[Pointer]:
        table = Pointer(self._buffers, "ptr")
        return [Pointer((table + i).load(), ELEMENTS[dtype]) for i, dtype in enumerate(dtypes)]

    def extent(self, size: int) -> Index:
        return size if size >= 0 else self.count * -size

    @contextmanager
    def nest(self, sizes: Sequence[Index]) -> Iterator[list[Index]]:
        """Nested loops, outermost first."""
        if not sizes:
            yield []
            return
        with self.loop(sizes[0]) as index, self.nest(sizes[1:]) as inner:
            yield [index, *inner]

    @contextmanager
    def share(self, sizes: Sequence[Index]) -> Iterator[list[Index]]:
        """This task's part of a nest of loops whose rounds are independent."""
        if self.alone:
            with self.nest(sizes) as indices:
                yield indices
            return
        total = self.index(run_product(sizes))
        start, stop = (total * task // self._tasks for task in (self._task, self._task + 1))
        with self.loop(stop, start) as flat:
            yield unravel(flat, sizes)

    def cases(self, piece: Index, size: int, step: int) -> Iterator[int]:
        """The length of one piece of `size` elements cut into steps: a branch for each length."""
        whole, rest = divmod(size, step)
        if whole:
            with self.when(not rest or piece < whole):
                yield step
        if rest:
            with self.when(not whole or piece >= whole):
                yield rest


class Kernel(ABC):
    """Subclasses are frozen dataclasses: equal kernels are compiled once."""

    @abstractmethod
    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        """Write the code. The buffers are the inputs, then the results, then any scratch."""

    @property
    def title(self) -> str:
        """The name in profiles."""
        return type(self).__name__.lower()

    @property
    def multiply_adds(self) -> int:
        """How many the kernel does; negative for that many for each sample."""
        return 0

    @property
    def flops(self) -> int:
        """What profiles credit the kernel with: the work of the direct algorithm."""
        return 2 * self.multiply_adds

    def scratch(self, target: Target, planned: int) -> int:
        """How many floats of its own each thread needs."""
        return 0


@dataclass(frozen=True)
class KernelOp(Kernel, Op):
    """A kernel as a node of the lowered graph. The node stands for the first of its results."""

    results: tuple[Layout, ...]

    def infer(self, inputs: Sequence[Value]) -> Layout:
        return self.results[0]


@dataclass(frozen=True)
class SecondResult(Op):
    def infer(self, inputs: Sequence[Value]) -> Layout:
        kernel = inputs[0].op
        assert isinstance(kernel, KernelOp)
        return kernel.results[1]


def floats(*shapes: Shape) -> tuple[Layout, ...]:
    return tuple((shape, "float32") for shape in shapes)


def unravel(flat: Index, sizes: Sequence[Index]) -> list[Index]:
    """The position of the `flat`th element in an array of these sizes."""
    indices: list[Index] = []
    for size in reversed(sizes[1:]):
        outer = flat // size
        indices.append(0 if size == 1 else flat - outer * size)
        flat = outer
    return [flat, *reversed(indices)] if sizes else []


def dot(indices: Sequence[Index], strides: Sequence[int]) -> Index:
    total: Index = 0
    for index, stride in zip(indices, strides, strict=True):
        if stride:
            total = total + index * stride
    return total


def strides_of(shape: Shape) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def pieces(size: int, step: int) -> int:
    """How many steps cover a size."""
    return -(-size // step)


def run_pieces(size: Index, step: Index) -> Index:
    """`pieces`, for sizes that may be known only at run time."""
    return (size + (step - 1)) // step


def parts_used(count: Index, parts: Index) -> Index:
    """All parts of a batch but the last have equally many samples, so some may get none."""
    return run_pieces(count, run_pieces(count, parts))


def run_product(sizes: Sequence[Index]) -> Index:
    return sizes[0] * run_product(sizes[1:]) if sizes else 1


def lanes_for(count: int) -> int:
    """The power of two that holds `count` elements: LLVM handles no other vectors well."""
    return 1 << (count - 1).bit_length()


def total(size: int, samples: int) -> int:
    return size if size >= 0 else -size * samples


def combine(function: str, a: Register, b: Register) -> Register:
    """One step of a reduction. A maximum keeps any NaN."""
    return a + b if function == "sum" else b.equals(b).choose(a.at_least(b), b)
