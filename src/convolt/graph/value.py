"""Values: the nodes of a graph. Each is one operation applied to earlier values."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

BATCH = -1
"""The size of the batch axis, known only at run time. Only a shape's first axis may have it."""

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = Literal["float32", "int32", "uint8", "uint16"]
Operand: TypeAlias = "Value | float"

_serials = itertools.count()
_label: ContextVar[str] = ContextVar("label", default="")


class GraphError(ValueError):
    """An operation was given values that it cannot take."""


class Op(ABC):
    """A primitive with its settings. Subclasses are frozen dataclasses."""

    @abstractmethod
    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        """Check the inputs, and give the result's shape and type."""

    def gradient(self, result: Value, upstream: Value, index: int) -> Value | None:
        """The gradient for `result.inputs[index]`, or None where it is truly zero."""
        raise GraphError(f"{type(self).__name__} has no gradient for its input {index}")

    def __call__(self, *inputs: Value) -> Value:
        return Value(self, inputs)


class Value:
    """An array that a program will compute. Arithmetic broadcasts as in NumPy."""

    __slots__ = ("dtype", "inputs", "label", "op", "serial", "shape")
    __array_ufunc__ = None  # NumPy scalars then leave arithmetic to the operators below.

    def __init__(self, op: Op, inputs: tuple[Value, ...]) -> None:
        self.op = op
        self.inputs = inputs
        self.shape, self.dtype = op.infer(inputs)
        sizes = self.shape[self.batched :]
        if not all(type(size) is int and size > 0 for size in sizes):
            raise GraphError(
                f"{type(op).__name__} would give the shape {format_shape(self.shape)}: sizes must "
                "be positive integers, and only the first axis can be the batch"
            )
        self.serial = next(_serials)
        self.label = _label.get()

    @property
    def batched(self) -> bool:
        return bool(self.shape) and self.shape[0] == BATCH

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements: of one sample, if the value is batched."""
        return abs(math.prod(self.shape))

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.dtype} {format_shape(self.shape)}>"

    def __bool__(self) -> bool:
        raise GraphError("a graph value has no truth value yet: choose with where(), not with if")

    def __add__(self, other: Operand) -> Value:
        return pointwise.apply("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return pointwise.apply("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return pointwise.apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return pointwise.apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return pointwise.apply("multiply", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return pointwise.apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return pointwise.apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return pointwise.apply("divide", other, self)

    def __neg__(self) -> Value:
        return pointwise.apply("negate", self)

    def __abs__(self) -> Value:
        return pointwise.apply("abs", self)

    def __pow__(self, exponent: float) -> Value:
        return pointwise.power(self, exponent)

    def __lt__(self, other: Operand) -> Value:
        return pointwise.apply("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return pointwise.apply("less", other, self)

    def __le__(self, other: Operand) -> Value:
        return pointwise.apply("less_equal", self, other)

    def __ge__(self, other: Operand) -> Value:
        return pointwise.apply("less_equal", other, self)

    def __eq__(self, other: object) -> Value:  # type: ignore[override]
        if not isinstance(other, _COMPARABLE):
            return NotImplemented
        return pointwise.equal(self, cast(Operand, other))

    def __ne__(self, other: object) -> Value:  # type: ignore[override]
        same = self.__eq__(other)
        return same if same is NotImplemented else 1 - same

    __hash__ = object.__hash__  # Sets and dicts still find a value, by its identity.

    def __xor__(self, other: Operand) -> Value:
        return pointwise.apply("xor", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return pointwise.apply("shift_right", self, other)


_COMPARABLE = Value, int, float, np.generic, np.ndarray, list, tuple


def format_shape(shape: Shape) -> str:
    return "(" + ", ".join("N" if size == BATCH else str(size) for size in shape) + ")"


def require_float(what: str, *values: Value) -> None:
    for value in values:
        if value.dtype != "float32":
            raise GraphError(f"{what} takes float32 values, not {value.dtype}")


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """Mark the values made inside as belonging to a layer, for profiles."""
    token = _label.set(label)
    try:
        yield
    finally:
        _label.reset(token)


def ancestors(values: Iterable[Value]) -> list[Value]:
    """The values and all that they depend on, in the order they were made: inputs come first."""
    seen = set(values)
    pending = list(seen)
    while pending:
        for source in pending.pop().inputs:
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=lambda value: value.serial)


from convolt.graph import pointwise  # noqa: E402  (it needs Value, whose operators need it)
