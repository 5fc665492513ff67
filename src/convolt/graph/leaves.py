"""Where values come from: constants, stored variables, rows of data, and run-time arguments."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convolt.graph.value import BATCH, DType, GraphError, Op, Shape, Value


@dataclass(frozen=True)
class Leaf(Op):
    """A value with no inputs. `shape` is the whole shape, with the batch axis if it has one."""

    shape: Shape
    dtype: DType

    def infer(self, inputs: Sequence[Value]) -> tuple[Shape, DType]:
        if self.dtype not in get_args(DType):
            raise GraphError(f"dtype must be one of {get_args(DType)}, not {self.dtype!r}")
        return self.shape, self.dtype


@dataclass(frozen=True)
class Constant(Leaf):
    data: bytes

    @property
    def array(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class NamedLeaf(Leaf):
    name: str


class Variable(NamedLeaf):
    """An array that the device keeps between runs: a weight, or an optimizer's state."""


class Argument(NamedLeaf):
    """An array given anew for each step, such as the learning rate."""


class Rows(NamedLeaf):
    """The batch's rows of a table of data."""


class RowNumbers(Leaf):
    """Which rows of the tables are in the batch."""


class BatchSize(Leaf):
    """How many rows are in the batch."""


def as_shape(sizes: Sequence[int]) -> Shape:
    return tuple(map(operator.index, sizes))


def constant(array: ArrayLike, dtype: DType = "float32") -> Value:
    typed = np.asarray(array).astype(dtype)
    return Constant(typed.shape, dtype, typed.tobytes())()


def variable(name: str, shape: Sequence[int], dtype: DType = "float32") -> Value:
    return Variable(_without_batch(name, shape), dtype, name)()


def argument(name: str, shape: Sequence[int] = (), dtype: DType = "float32") -> Value:
    return Argument(_without_batch(name, shape), dtype, name)()


def rows(name: str, sample_shape: Sequence[int], dtype: DType = "float32") -> Value:
    return Rows((BATCH, *as_shape(sample_shape)), dtype, name)()


def row_numbers() -> Value:
    return RowNumbers((BATCH,), "int32")()


def batch_size() -> Value:
    return BatchSize((), "float32")()


def _without_batch(name: str, shape: Sequence[int]) -> Shape:
    if BATCH in shape:
        raise GraphError(f"the shape of {name!r} cannot depend on the batch size")
    return as_shape(shape)
