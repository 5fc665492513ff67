"""Values: the nodes of a graph. Each is one operation applied to earlier values."""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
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

_label: ContextVar[str] = ContextVar("label", default="")


class GraphError(ValueError):
    """An operation was given values that it cannot take."""


class Op:  # No ABC: the passes make very many isinstance checks, which that would slow.
    """A primitive with its settings. Subclasses are frozen dataclasses."""

    @abstractmethod
    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        """Check the inputs, and give the result's shape and type."""

    def gradient(self, result: Value, upstream: Value, index: int) -> Value | None:
        """The gradient for `result.inputs[index]`, or None where it is truly zero."""
        raise GraphError(f"{type(self).__name__} has no gradient for its input {index}")

    def __call__(self, *inputs: Value) -> Value:
        return Value(self, inputs)


def _operator(function: str) -> Callable[[Value, Operand], Value]:
    return lambda value, other: pointwise.apply(function, value, other)


def _reflected(function: str) -> Callable[[Value, Operand], Value]:
    return lambda value, other: pointwise.apply(function, other, value)


class Value:
    """An array that a program will compute. Arithmetic broadcasts as in NumPy."""

    __slots__ = ("batched", "dtype", "inputs", "label", "op", "shape", "size")
    __array_ufunc__ = None  # NumPy scalars then leave arithmetic to the operators below.

    def __init__(self, op: Op, inputs: tuple[Value, ...]) -> None:
        self.op = op
        self.inputs = inputs
        self.shape, self.dtype = op.infer(inputs)
        self.batched = self.shape[:1] == (BATCH,)
        sizes = self.shape[self.batched :]
        if not all(type(size) is int and size > 0 for size in sizes):
            raise GraphError(
                f"{type(op).__name__} would give the shape {format_shape(self.shape)}: sizes must "
                "be positive integers, and only the first axis can be the batch"
            )
        self.size = math.prod(sizes)
        """The number of elements: of one sample, if the value is batched."""
        self.label = _label.get()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def with_inputs(self, inputs: tuple[Value, ...]) -> Value:
        return self if all(map(operator.is_, inputs, self.inputs)) else self.op(*inputs)

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.dtype} {format_shape(self.shape)}>"

    def __bool__(self) -> bool:
        raise GraphError("a graph value has no truth value yet: choose with where(), not with if")

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __lt__, __gt__ = _operator("less"), _reflected("less")
    __le__, __ge__ = _operator("less_equal"), _reflected("less_equal")
    __xor__, __rshift__ = _operator("xor"), _operator("shift_right")
    __hash__ = object.__hash__  # Although == is pointwise, sets and dicts find a value by identity.

    def __neg__(self) -> Value:
        return pointwise.apply("negate", self)

    def __abs__(self) -> Value:
        return pointwise.apply("abs", self)

    def __pow__(self, exponent: float) -> Value:
        return pointwise.power(self, exponent)

    def __eq__(self, other: object) -> Value:  # type: ignore[override]
        if not isinstance(other, Value | int | float | np.generic | np.ndarray | list | tuple):
            return NotImplemented
        return pointwise.equal(self, cast(Operand, other))

    def __ne__(self, other: object) -> Value:  # type: ignore[override]
        same = self.__eq__(other)
        return same if same is NotImplemented else 1 - same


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


def ancestors(values: Iterable[Value], stops: Callable[[Value], bool] | None = None) -> list[Value]:
    """The values and all that they depend on, depth first, so that inputs come before their users.

    The search does not go on to the inputs of a value for which `stops` holds.
    """
    found: dict[Value, None] = {}
    path: list[tuple[Value | None, Iterator[Value]]] = [(None, iter(values))]
    while path:
        node, inputs = path[-1]
        for source in inputs:
            if source not in found:
                path.append((source, iter(() if stops and stops(source) else source.inputs)))
                break
        else:
            path.pop()
            if node is not None:
                found[node] = None
    return list(found)


from convolt.graph import pointwise  # noqa: E402  (it needs Value, whose operators need it)
