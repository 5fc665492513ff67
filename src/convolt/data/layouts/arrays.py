"""Pictures that are numbers already: arrays from Python, or from one of the file formats."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convolt.data.memory import blocks, converted
from convolt.data.pictures import DEEP_WHITE
from convolt.data.source import WHOLE, Listing, Source
from convolt.graph import Array


class Numbers(NamedTuple):
    """One part, unchecked."""

    origin: str
    pictures: ArrayLike
    labels: ArrayLike


def from_arrays(
    x: ArrayLike,
    y: ArrayLike,
    *,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
) -> Source:
    """A data set of pictures and labels that are at hand."""
    given = {"validation": validation, "test": test}
    parts = {name: Numbers(name, *pair) for name, pair in given.items() if pair is not None}
    return from_numbers("the data", {"train" if parts else WHOLE: Numbers("x", x, y)} | parts)


def from_numbers(
    location: str, parts: Mapping[str, Numbers], class_names: Sequence[str] = ()
) -> Source:
    """Check each part, and give all the same scale."""
    pictures = {name: _pictures(part) for name, part in parts.items()}
    dtype = _pixel_type(location, list(pictures.values()))
    listings = {}
    for name, part in parts.items():
        labels = _labels(part, len(pictures[name]))
        if labels.dtype.kind == "U":
            class_names = ()
        elif class_names and len(beyond := labels[(labels < 0) | (labels >= len(class_names))]):
            raise ValueError(
                f"{part.origin} has the label {beyond[0]}, and only {len(class_names)} class names"
            )
        own = pictures[name].dtype.name
        pixels = converted(pictures[name], own if own in ("uint8", "uint16") else dtype)
        listings[name] = Listing(pixels, labels, part.origin)
    if len(set(class_names)) < len(class_names):
        raise ValueError(f"two classes of {location} have the same name")
    return Source(location, listings, class_names)


def with_train_part(location: Path, parts: dict[str, Numbers]) -> dict[str, Numbers]:
    """Beside named parts, what has no name is for training."""
    if WHOLE not in parts or len(parts) == 1:
        return parts
    if "train" in parts:
        raise ValueError(f"cannot tell which part of {location} {parts[WHOLE].origin} belongs to")
    return {"train" if name == WHOLE else name: part for name, part in parts.items()}


def square_shape(values: int) -> tuple[int, int, int] | None:
    """The shape of a square grey or colour picture with this many values."""
    for channels in (1, 3):
        side = math.isqrt(values // channels)
        if side > 1 and side * side * channels == values:
            return side, side, channels
    return None


def _pictures(part: Numbers) -> Array:
    """As (count, height, width, channels)."""
    x = np.asarray(part.pictures)
    if x.dtype.kind not in "buif" or x.ndim not in (2, 3, 4) or not x.size:
        raise ValueError(
            f"{part.origin} must hold pictures as numbers of shape (count, height, width) or "
            f"(count, height, width, channels), not {x.dtype} {x.shape}"
        )
    if x.ndim == 2:
        return _unflattened(part.origin, x)
    if x.ndim == 3:
        return x[..., None]
    channels_first = x.shape[1] in (1, 3) and x.shape[3] > 4
    return x.transpose(0, 2, 3, 1) if channels_first else x


def _unflattened(origin: str, rows: Array) -> Array:
    shape = square_shape(rows.shape[1])
    if not shape:
        raise ValueError(f"{origin} has rows of {rows.shape[1]} pixels, which make no square")
    interleaved = rows.reshape(-1, *shape)
    planar = rows.reshape(-1, shape[2], *shape[:2]).transpose(0, 2, 3, 1)

    def roughness(pictures: Array) -> float:
        sample = pictures[:100].astype(np.float32)
        return sum(float(np.abs(np.diff(sample, axis=axis)).mean()) for axis in (1, 2))

    # Both orders of colours are common. In the right one, neighbouring pixels are alike.
    return planar if roughness(planar) < 0.9 * roughness(interleaved) else interleaved


def _pixel_type(location: str, parts: list[Array]) -> str:
    """Whole numbers in the range of pixels are pixels, whatever type they were saved in."""
    low, high, whole = 0.0, 0.0, True
    for part in parts:
        for rows in blocks(part) if part.dtype.name not in ("uint8", "uint16") else ():
            block = part[rows]
            if block.dtype.kind == "f":
                block = block.astype(np.float32, copy=False)
                if not np.isfinite(block).all():
                    raise ValueError(f"the pictures of {location} contain NaN or infinity")
                whole = whole and bool((block == np.rint(block)).all())
            low, high = min(low, float(block.min())), max(high, float(block.max()))
    if not whole or low < 0 or not 1 < high <= DEEP_WHITE:
        return "float32"
    return "uint8" if high <= 255 else "uint16"


def _labels(part: Numbers, count: int) -> Array:
    """One integer or string for each picture."""
    y = np.asarray(part.labels)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.ndim == 2 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape != (count,):
        raise ValueError(
            f"{part.origin} has {count:,} pictures, which need a label each, "
            f"but the labels have the shape {y.shape}"
        )
    if y.dtype.kind == "O":  # A pandas column, in which a gap is None or NaN.
        if any(label is None or label != label for label in y):
            raise ValueError(f"some labels of {part.origin} are missing")
        y = np.array(y.tolist())
    if y.dtype.kind not in "buif":
        return y.astype(str)
    if len(odd := y[~np.isfinite(y) | (y != np.rint(y)) | (np.abs(y) > 2.0**53)]):
        raise ValueError(f"{part.origin} has the label {odd[0]}: a class is a whole number or name")
    return y.astype(np.int64)
