"""A mask as it is stored: a *code* for each pixel, whatever that may mean.

A code is a grey value or a number, a palette's index, or else `COLOUR` plus a colour's 24 bits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convolt.data.files import picture_files
from convolt.data.memory import blocks
from convolt.data.pictures import opened
from convolt.graph import Array

COLOUR = 2**24
TRANSPARENT = 2 * COLOUR
_RIPPLE = 12
_SHIFTS = np.array([16, 8, 0], np.int32)


class Stored(NamedTuple):
    codes: Array
    palette: Array | None = None
    """If the codes are indices, the code of each one's colour."""


@dataclass(frozen=True, eq=False)
class Mask:
    """One picture's mask, with a census of its codes. Its pixels are read anew at each use."""

    picture: str | Array
    file: str
    read: Callable[[], Stored]
    size: tuple[int, ...]
    palette: Array | None
    codes: Array
    pixels: Array
    """How many pixels have each code."""
    solid: Array
    """How many of those have it in the next row and column too, as a blurred edge has not."""

    @classmethod
    def of(cls, picture: str | Array, file: str, read: Callable[[], Stored]) -> Mask:
        values, palette = read()
        corner, same = values[:-1, :-1], _alike if is_lossy(file) else np.equal
        inside = same(corner, values[1:, :-1]) & same(corner, values[:-1, 1:])
        inner, counts = _counted(corner[inside])
        codes, pixels = _counted(values)
        solid = np.bincount(np.searchsorted(codes, inner), counts, len(codes))
        return cls(picture, file, read, values.shape, palette, codes, pixels, solid)


def is_lossy(file: str) -> bool:
    return file.lower().endswith((".jpg", ".jpeg"))


def read_mask(path: str) -> Stored:
    """A folder has a file for each object, and gives them all as 255."""
    if Path(path).is_dir():
        first, *others = picture_files(path)
        union = _colours(read_mask(first)) > 0
        for other in others:
            if (codes := _colours(read_mask(other))).shape != union.shape:
                raise ValueError(f"the files in {path} differ in size")
            union |= codes > 0
        return Stored(union * np.uint8(255))
    with opened(path) as file:
        if indexed := file.indexed():
            return Stored(indexed[0], codes_of(indexed[1][None])[0])
        return Stored(codes_of(np.asarray(file.read(4))))


def codes_of(pixels: Array) -> Array:
    """Of (height, width), or of that with one channel, with RGB, or with RGB and opacity."""
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] == 1:
        return _numbers(pixels[..., 0])
    if pixels.shape[2] not in (3, 4) or pixels.dtype != np.uint8:
        raise ValueError(
            f"a mask has one channel or 8-bit colours, not {pixels.shape[2]} channels of "
            f"{pixels.dtype}: give each pixel its class's number"
        )
    codes = np.empty(pixels.shape[:2], np.int32)
    for rows in blocks(pixels):
        red, green, blue, *opacity = np.moveaxis(pixels[rows], 2, 0).astype(np.int32)
        colours = COLOUR | red << 16 | green << 8 | blue
        codes[rows] = np.where((red == green) & (green == blue), red, colours)
        if opacity:
            codes[rows][opacity[0] < 128] = TRANSPARENT
    return codes


def rgb(codes: Array) -> Array:
    """A row of red, green and blue for each code."""
    return np.where(codes[:, None] < COLOUR, codes[:, None], codes[:, None] >> _SHIFTS & 255)


def _alike(first: Array, second: Array) -> Array:
    """Whether codes differ by no more than JPEG's ripples."""
    alike = first == second
    one, other = (rgb(codes[~alike].astype(np.int32)) for codes in (first, second))
    alike[~alike] = (np.abs(one - other) <= _RIPPLE).all(axis=1)
    return np.asarray(alike)


def _colours(stored: Stored) -> Array:
    codes = stored.codes if stored.palette is None else stored.palette[stored.codes]
    return np.asarray(codes % np.int32(TRANSPARENT))


def _numbers(values: Array) -> Array:
    """Fractions are shades of grey. Negative numbers are all -1."""
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    if values.dtype.kind == "f" and (values % 1).any():
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError("a mask holds whole numbers, or fractions from 0 to 1")
        values = np.rint(values * 255)
    if values.dtype in (np.uint8, np.uint16):
        return values
    return np.asarray(values.clip(-1, COLOUR - 1), np.int32)


def _counted(values: Array) -> tuple[Array, Array]:
    """`np.unique` with counts, by runs of equal values, of which a mask has few."""
    flat = values.ravel()
    starts = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]) + 1][: len(flat)]
    codes, places = np.unique(flat[starts], return_inverse=True)
    return codes.astype(np.int64), np.bincount(places, np.diff(np.r_[starts, len(flat)]))
