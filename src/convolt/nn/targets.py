"""From the targets that users give to the tables that a loss reads."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convolt.errors import real_array
from convolt.graph import Shape

Label: TypeAlias = int | float | str | bool
Classes: TypeAlias = Sequence[Label | None]
"""The label of each output. Spare outputs come last, and have None."""


def numeric_targets(y: ArrayLike, shape: Shape) -> NDArray[np.float32]:
    """Finite numbers in the shape of the outputs. Only axes of length 1 may differ."""
    array = real_array("y", y)
    if not array.ndim or _squeezed(array.shape[1:]) != _squeezed(shape):
        raise ValueError(
            f"the targets have shape {array.shape}, but the model gives {shape} for each sample"
        )
    with np.errstate(over="ignore"):
        table = np.require(array.reshape(len(array), *shape), np.float32, ("C", "A"))
    _require_rows(np.isfinite(table), "is NaN or infinite")
    return table


def unit_targets(y: ArrayLike, shape: Shape) -> NDArray[np.float32]:
    table = numeric_targets(y, shape)
    _require_rows((table >= 0) & (table <= 1), "is not between 0 and 1")
    return table


def find_classes(y: ArrayLike, count: int) -> list[Label | None]:
    """The label of each of `count` outputs: its index, or else the labels in sorted order."""
    if _has_rows(np.asarray(y)):
        return list(range(count))
    labels = np.unique(_labels(y)).tolist()
    strays = [label for label in labels if type(label) is not int or label not in range(count)]
    if not strays:
        return list(range(count))
    # Too few integers that count from 0 are indices with a mistake among them, not names.
    mistaken = len(labels) < count and type(strays[0]) is int and 0 in labels
    if mistaken or not 2 <= len(labels) <= count:
        raise ValueError(
            f"the label {strays[-1]!r} is out of range: the model has {count} outputs, so labels "
            f"must be from 0 to {count - 1}, or else name its {count} classes; these are "
            f"{len(labels)}, from {labels[0]!r} to {labels[-1]!r}: {reprlib.repr(labels)}"
        )
    return [*labels, *[None] * (count - len(labels))]


def class_targets(y: ArrayLike, classes: Classes) -> NDArray[Any]:
    """An int32 index for each label, or float32 rows for one-hot or soft rows."""
    indices = {label: index for index, label in enumerate(classes) if label is not None}
    if _has_rows(np.asarray(y)):
        table = unit_targets(y, (len(indices),))
        _require_rows(
            abs(table.sum(axis=1) - 1) < 0.02,
            'does not add up to 1; for several labels a picture, use loss="binary_cross_entropy"',
        )
        spare = len(classes) - len(indices)
        return np.pad(table, ((0, 0), (0, spare))) if spare else table
    given = _labels(y)
    labels = np.unique(given)
    places = np.searchsorted(labels, given)  # For millions, quicker than `return_inverse`.
    try:
        return np.array([indices[label] for label in labels.tolist()], np.int32)[places]
    except KeyError as error:
        raise ValueError(
            f"the label {error} is not among the model's {len(indices)} classes: "
            f"{reprlib.repr(list(indices))}"
        ) from None


def _has_rows(array: NDArray[Any]) -> bool:
    if not array.ndim:
        raise ValueError(f"labels must be a list or an array, not {reprlib.repr(array.item())}")
    return math.prod(array.shape[1:]) != 1


def _labels(y: ArrayLike) -> NDArray[Any]:
    """One integer, boolean or string for each sample."""
    if np.ma.is_masked(y):
        raise ValueError("y has masked labels: leave their samples out")
    # NumPy would turn a list's missing values into the string "nan".
    array = np.asarray(y, object if isinstance(y, list | tuple) else None).ravel()
    if array.dtype == object:
        kinds = [isinstance(label, str) for label in array]
        if any(kinds):
            _require_rows(np.array(kinds), "is missing, or is no string like the others")
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        _require_rows(abs(array) < np.float64(2**63), "is NaN, or too large for a class")
        _require_rows(array % 1 == 0, 'is a fraction, not a class; for regression use loss="mse"')
        array = array.astype(np.int64)
    if array.dtype.kind == "S":
        array = np.strings.decode(array)
    if array.dtype.kind not in "biuUT":
        raise ValueError("labels must all be integers or all be strings, with none missing")
    return array


def _require_rows(good: NDArray[np.bool_], fault: str) -> None:
    if not good.all():
        row = np.unravel_index(good.argmin(), good.shape)[0]
        raise ValueError(f"the label or target of sample {row} {fault}")


def _squeezed(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]
