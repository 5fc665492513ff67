"""What every backend offers: a device that keeps variables and compiles programs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from convolt.graph import Array, Program, Shape

Arrays: TypeAlias = Mapping[str, Array]
_NO_PROFILES = 'profiles are taken on device="cpu"'


@dataclass(frozen=True)
class KernelTime:
    """One kernel's share of a step."""

    layer: str
    kernel: str
    seconds: float
    flops: float
    """Floating-point operations of the direct algorithm; 0 for kernels that are not products."""


class Device(ABC):
    """Keeps one model's variables, by name, where its programs run."""

    @abstractmethod
    def write(self, name: str, array: Array) -> None:
        """Create or replace a variable, with a copy of the array."""

    @abstractmethod
    def read(self, name: str) -> Array:
        """A copy of a variable."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Forget a variable."""

    @abstractmethod
    def compile(self, program: Program, batch: int) -> Executable:
        """Prepare to run steps of up to `batch` rows. Raises MemoryError if they cannot fit."""

    @contextmanager
    def holding(self, *tables: Array) -> Iterator[None]:
        """Promise that these tables stay unchanged, so that the device may keep a copy."""
        yield


class Executable(ABC):
    """A compiled program, bound to a device's variables."""

    def __init__(self, program: Program, batch: int) -> None:
        if batch < 1:
            raise ValueError(f"a batch needs at least one row, not {batch}")
        self.program = program
        self.batch = batch

    def run(
        self, tables: Arrays, order: Array, arguments: Arrays | None = None
    ) -> dict[str, Array]:
        """Run one step for each `batch` row numbers of `order`; the last may have fewer.

        Tables are C-contiguous. Each argument has one entry for each step. Batched outputs come
        back with a row for each entry of `order`, and the others with a row for each step.
        """
        return self._run(tables, *self._checked(tables, order, arguments or {}))

    def profile(
        self, tables: Arrays, order: Array, arguments: Arrays | None = None
    ) -> list[KernelTime]:
        """Run as `run` does, and give each kernel's mean time in a step."""
        raise ValueError(_NO_PROFILES)

    def peak_flops(self) -> float:
        """The most float32 operations a second that its threads could do by multiply-adds."""
        raise ValueError(_NO_PROFILES)

    def empty_outputs(self, rows: int) -> dict[str, Array]:
        """Room for what `run` gives for so many rows."""
        steps = -(-rows // self.batch)
        return {
            name: np.empty((rows, *x.shape[1:]) if x.batched else (steps, *x.shape), x.dtype)
            for name, x in self.program.outputs.items()
        }

    @abstractmethod
    def _run(self, tables: Arrays, order: Array, arguments: Arrays) -> dict[str, Array]:
        """`run`, on checked inputs. `order` is int32."""

    def _checked(self, tables: Arrays, order: Array, arguments: Arrays) -> tuple[Array, Arrays]:
        """Generated code checks nothing, so every shape and row number is checked here."""
        if order.ndim != 1 or order.dtype.kind not in "iu" or not len(order):
            raise ValueError("order must be a non-empty list of row numbers")
        lowest, highest = extremes(order)
        if lowest < 0 or highest >= 2**31:
            raise ValueError("row numbers must be from 0 to 2**31 - 1")
        for name, rows in self.program.tables.items():
            table = tables[name]
            require_layout(f"table {name!r}", table, (len(table), *rows.shape[1:]), rows.dtype)
            if len(table) <= highest:
                raise ValueError(f"table {name!r} has no row {highest}")
        steps = -(-len(order) // self.batch)
        typed = {}
        for name, leaf in self.program.arguments.items():
            typed[name] = np.require(arguments[name], leaf.dtype, ("C", "A"))
            require_layout(f"argument {name!r}", typed[name], (steps, *leaf.shape), leaf.dtype)
        return order.astype(np.int32), typed


def extremes(array: Array) -> tuple[float, float]:
    """The least and the largest element, or NaN. `min` and `max` take longer to start."""
    return array.item(array.argmin()), array.item(array.argmax())


def require_layout(what: str, array: Array, shape: Shape, dtype: str) -> None:
    if array.shape != shape or array.dtype != dtype:
        raise ValueError(f"{what} must be {dtype} {shape}, not {array.dtype} {array.shape}")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise ValueError(f"{what} must be C-contiguous and aligned")
