"""Crops of pictures at their own resolution, with their masks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convolt.data import PixelFormat
from convolt.data.masks.targets import MaskSet
from convolt.data.memory import allocate
from convolt.data.whole import read_whole
from convolt.graph import Array, Shape

_AIMED = 1 / 3
"""The share of crops that are put on a class drawn with equal chances, however rare it is."""
_ANY = -1


def crops(
    masks: MaskSet, shape: Shape, pixels: PixelFormat, count: int, seed: int, aimed: float = _AIMED
) -> tuple[Array, Array]:
    """An x and a y for `fit`. Each crop holds a labelled pixel, and each picture is read once."""
    rng = np.random.default_rng(seed)
    rows, classes = _plan(masks.areas, count, aimed, rng)
    used = masks.select(np.unique(rows))
    white = masks.white or (pixels.white if pixels.kind == "deep" else None)
    x = allocate((count, *shape), np.uint8 if pixels.kind == "8-bit" else np.float32)
    y = allocate((count, *shape[:2]), masks.pixel_values.dtype)
    pictures = read_whole(used.pictures, shape[2], pixels, white)
    for row, picture, mask in zip(np.unique(rows), pictures, used.whole(), strict=True):
        if isinstance(picture, OSError):
            raise picture
        for place in np.unique(classes[rows == row]):
            value, own = (
                masks.pixel_values[place],
                np.flatnonzero((rows == row) & (classes == place)),
            )
            wanted = mask != value if place == _ANY else mask == value
            for crop, (top, left) in zip(own, _corners(wanted, shape, len(own), rng), strict=True):
                window = picture.window(top, left, *shape[:2])
                x[crop] = window if window.dtype == x.dtype else window / np.float32(255)
                piece = mask[top : top + shape[0], left : left + shape[1]]
                y[crop] = masks.pixel_values[_ANY]
                y[crop, : piece.shape[0], : piece.shape[1]] = piece
    return x, y


def _plan(areas: Array, count: int, aimed: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """For each crop, its picture and the class that it must show.

    A picture's chance grows with the root of its area, so that a few large ones do not take over.
    """
    present = np.flatnonzero(areas.any(axis=0))
    classes = np.where(rng.random(count) < aimed, rng.choice(present, count), _ANY)
    rows = np.empty(count, int)
    for place in np.unique(classes):
        own = classes == place
        chances = np.sqrt(areas.sum(axis=1) if place == _ANY else areas[:, place])
        rows[own] = rng.choice(len(areas), own.sum(), p=chances / chances.sum())
    return rows, classes


def _corners(wanted: Array, shape: Shape, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """Of windows that each hold one of the wanted pixels, anywhere in them."""
    counts, sides = np.count_nonzero(wanted, axis=1), np.array(shape[:2])
    for row in rng.choice(len(counts), count, p=counts / counts.sum()):
        pixel = row, rng.choice(np.flatnonzero(wanted[row]))
        yield np.minimum(pixel - rng.integers(sides), wanted.shape - sides).clip(0)
