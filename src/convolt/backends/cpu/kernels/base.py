"""What all kernels share: how they are called, and how their work is split among tasks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from convolt.backends.cpu.codegen.emitter import Emitter
from convolt.backends.cpu.codegen.registers import Index, Pointer, Register
from convolt.backends.cpu.ir.elements import ADDRESS, ELEMENTS, Storage
from convolt.backends.cpu.ir.sizes import Extent, index_product, unravel
from convolt.backends.cpu.target import Target
from convolt.graph import DType, Shape, Value
from convolt.graph.value import Op

ArrayType: TypeAlias = tuple[Shape, DType]

KERNEL_PARAMETERS = ("ptr", "i64", "i64", "i64", "i64")
"""The buffers' addresses, the count of samples, the task, the count of tasks, and `fresh`."""
LINE_BYTES = 64


class Prefetcher:
    """Fetches ranges of memory bit by bit, in step with a kernel's `work` in multiply-adds."""

    def __init__(self, e: Emitter, ends: Sequence[Pointer], work: Index) -> None:
        """`ends` are the start and the end of each range."""
        self.e, self.done = e, e.local(e.index(0))
        self.ranges: list[tuple[Pointer, Register]] = []
        for start, stop in zip(ends[::2], ends[1::2], strict=True):
            low, high = (x.address.convert("ptrtoint", "i64") for x in (start, stop))
            # Cache lines to fetch for each multiply-add, with 24 bits after the point.
            self.ranges.append((start, (high - low) * (2**24 // LINE_BYTES) // work))

    def advance(self, work: Index) -> None:
        before = self.done.get()
        self.done.set(after := before + work)
        for start, rate in self.ranges:
            with self.e.loop(after * rate >> 24, before * rate >> 24) as line:
                (start + line * LINE_BYTES).prefetch()


class KernelEmitter(Emitter):
    def __init__(self, target: Target, alone: bool) -> None:
        super().__init__(target, KERNEL_PARAMETERS)
        self.alone = alone
        """Whether one task does the whole call, as in a stage."""
        self._buffers, self.count, self._task, self._tasks, fresh = self.parameters
        self.fresh = fresh > 0
        """Whether this is its shard's first chunk. Later ones add to the sums over the batch."""
        self.prefetcher: Prefetcher | None = None

    def buffers(self, dtypes: Sequence[Storage]) -> list[Pointer]:
        table = Pointer(self._buffers, ADDRESS)
        return [Pointer((table + i).load(), ELEMENTS[dtype]) for i, dtype in enumerate(dtypes)]

    @contextmanager
    def share(self, sizes: Sequence[Index]) -> Iterator[list[Index]]:
        """Nested loops with independent iterations, of which this task runs its share."""
        if self.alone:
            with self.nest(sizes) as indices:
                yield indices
            return
        total = self.index(index_product(sizes))
        start, stop = (total * task // self._tasks for task in (self._task, self._task + 1))
        with self.loop(stop, start) as flat:
            yield unravel(flat, sizes)

    def cases(self, piece: Index, size: int, step: int) -> Iterator[int]:
        """Cut `size` elements into steps, and branch on the length of the `piece`th. Gives each."""
        whole, rest = divmod(size, step)
        if whole:
            with self.when(not rest or piece < whole):
                yield step
        if rest:
            with self.when(not whole or piece >= whole):
                yield rest


class Kernel:
    """Subclasses are frozen dataclasses: equal kernels are compiled once."""

    title: str
    """The name in profiles."""

    @abstractmethod
    def emit(self, e: KernelEmitter, buffers: list[Pointer]) -> None:
        """Write the code. The buffers are the inputs, then the results, then any scratch."""

    @property
    def multiply_adds(self) -> Extent:
        return Extent()

    @property
    def flops(self) -> Extent:
        """What profiles credit the kernel with: the work of the direct algorithm."""
        return self.multiply_adds * 2

    @property
    def scratch(self) -> int:
        """How many floats of its own each thread needs."""
        return 0

    def takes_bfloat16(self, buffer: int) -> bool:
        """Whether this buffer may be stored so, at little cost in time and in digits."""
        return False


@dataclass(frozen=True)
class KernelOp(Kernel, Op):
    """A kernel as a node of the lowered graph. The node stands for the first of its results."""

    results: tuple[ArrayType, ...]

    def infer(self, inputs: Sequence[Value]) -> ArrayType:
        return self.results[0]


@dataclass(frozen=True)
class SecondResult(Op):
    def infer(self, inputs: Sequence[Value]) -> ArrayType:
        kernel = inputs[0].op
        assert isinstance(kernel, KernelOp)
        return kernel.results[1]


def floats(*shapes: Shape) -> tuple[ArrayType, ...]:
    return tuple((shape, "float32") for shape in shapes)


def combine(function: str, a: Register, b: Register) -> Register:
    """One step of a reduction. A maximum keeps any NaN."""
    return a + b if function == "sum" else b.equals(b).choose(a.at_least(b), b)
