"""From the targets that users give to the tables that a loss reads."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convolt.graph import Shape

Label: TypeAlias = int | float | str | bool
Classes: TypeAlias = Sequence[Label]


def numeric_targets(y: ArrayLike, shape: Shape) -> NDArray[np.float32]:
    """Finite numbers in the shape of the outputs. Only axes of length 1 may differ."""
    array = np.asarray(y)
    if not array.ndim or _squeezed(array.shape[1:]) != _squeezed(shape):
        raise ValueError(
            f"the targets have shape {array.shape}, but the model gives {shape} for each sample"
        )
    try:
        with np.errstate(over="ignore"):
            table = np.require(array.reshape(len(array), *shape), np.float32, ("C", "A"))
    except (TypeError, ValueError) as error:
        raise ValueError(f"this loss takes numbers as targets: {error}") from None
    _require_rows(np.isfinite(table), "is NaN or infinite")
    return table


def unit_targets(y: ArrayLike, shape: Shape) -> NDArray[np.float32]:
    table = numeric_targets(y, shape)
    _require_rows((table >= 0) & (table <= 1), "is not between 0 and 1")
    return table


def find_classes(y: ArrayLike, count: int) -> list[Label]:
    """The label of each of `count` outputs: its index, or else the labels in sorted order."""
    array = np.asarray(y)
    if _has_rows(array):
        return list(range(count))
    labels = _distinct(y)[0]
    if all(type(label) is int and label in range(count) for label in labels):
        return list(range(count))
    if len(labels) != count:
        raise ValueError(
            f"the model has {count} outputs, so labels must be from 0 to {count - 1}, or else be "
            f"exactly {count} different ones; these are {len(labels)}, "
            f"from {labels[0]!r} to {labels[-1]!r}: {reprlib.repr(labels)}"
        )
    return labels


def class_targets(y: ArrayLike, classes: Classes) -> NDArray[Any]:
    """An int32 index for each label, or float32 rows for one-hot or soft rows."""
    array = np.asarray(y)
    if _has_rows(array):
        table = unit_targets(array, (len(classes),))
        _require_rows(
            abs(table.sum(axis=1) - 1) < 0.02,
            'does not add up to 1; for several labels a picture, use loss="binary_cross_entropy"',
        )
        return table
    labels, places = _distinct(y)
    indices = {label: index for index, label in enumerate(classes)}
    for label in labels:
        if label not in indices:
            raise ValueError(
                f"the label {label!r} is not among the model's {len(classes)} classes: "
                f"{reprlib.repr(list(classes))}"
            )
    return np.array([indices[label] for label in labels], np.int32)[places]


def _has_rows(array: NDArray[Any]) -> bool:
    if not array.ndim:
        raise ValueError(f"labels must be a list or an array, not {reprlib.repr(array.item())}")
    return math.prod(array.shape[1:]) != 1


def _distinct(y: ArrayLike) -> tuple[list[Label], NDArray[np.intp]]:
    """The sorted labels as plain Python values, and each sample's place among them."""
    # NumPy would turn a list's missing values into the string "nan".
    array = np.asarray(y, object if isinstance(y, list | tuple) else None).ravel()
    if array.dtype == object:
        kinds = [isinstance(label, str) for label in array]
        if any(kinds):
            _require_rows(np.array(kinds), "is missing, or is no string like the others")
        array = np.array(array.tolist())
    if array.dtype.kind == "f":
        _require_rows(np.isfinite(array), "is NaN or infinite")
        _require_rows(array % 1 == 0, 'is a fraction, not a class; for regression use loss="mse"')
        array = array.astype(np.int64)
    if array.dtype.kind == "S":
        array = np.strings.decode(array)
    if array.dtype.kind not in "biuUT":
        raise ValueError("labels must all be integers or all be strings, with none missing")
    labels, places = np.unique(array, return_inverse=True)
    return labels.tolist(), places


def _require_rows(good: NDArray[np.bool_], fault: str) -> None:
    if not good.all():
        row = np.unravel_index(good.argmin(), good.shape)[0]
        raise ValueError(f"the label or target of sample {row} {fault}")


def _squeezed(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]
