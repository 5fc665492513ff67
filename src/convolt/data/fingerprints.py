"""What a model remembers of the pictures that it learned from.

A picture's sketch is projected on 64 fixed directions, rounded to a grid, and hashed. Saving the
picture again can move it over a grid line, so a search also tries the cells beyond the nearest
lines. Each picture's grid is much finer than its distance to the other pictures, so that new ones
of the same kind fall elsewhere. All this is part of the model file's format.
"""

from __future__ import annotations

import hashlib
from functools import cache

import numpy as np

from convolt.data.neighbours import leaves
from convolt.data.sketches import digests, sketches
from convolt.graph import Array

_DIRECTIONS = 64
_LINES_TRIED = 8
_STEP_PER_DISTANCE = 0.35
"""The nearest other picture then lies about twenty grid lines away, or more."""
_FINEST = 2**-13
"""The finest step, as a part of a sketch's length. Below it, rounding would choose the cell."""
_EXACT = 0
"""The level of a picture that no grid suits, and that is known by its digest."""
_UNIT_LEVEL = 128
"""The level of a grid whose step is 1."""
_ROWS_AT_ONCE = 512


class Fingerprints:
    """Eight bytes for each picture, by which it is recognised but cannot be rebuilt."""

    def __init__(self, array: Array) -> None:
        """Takes what `array` gave, perhaps from a file that cannot be trusted."""
        if array.dtype != np.uint8 or array.shape[1:] != (8,):
            raise ValueError(f"fingerprints are rows of 8 bytes, not {array.dtype} {array.shape}")
        self._codes = np.unique(np.ascontiguousarray(array).view("<u8"))

    @classmethod
    def of(cls, pictures: Array) -> Fingerprints:
        """Of pictures as the model takes them. Rows that are no pictures are known only exactly."""
        hashes, rows = np.unique(digests(pictures), return_index=True)
        codes = _codes(hashes, _EXACT)
        if pictures.ndim == 4 and len(pictures):
            points, finest, coarsest = (array[rows] for array in _points(pictures))
            levels = np.minimum(_level(_STEP_PER_DISTANCE * _nearest(points)), coarsest)
            levels[levels < finest] = _EXACT
            for level in np.unique(levels[levels != _EXACT]):
                chosen = levels == level
                codes[chosen] = _codes(_cells(points[chosen], level)[0], level)
        return cls(codes.astype("<u8").view(np.uint8).reshape(-1, 8))

    @property
    def array(self) -> Array:
        """Bytes of shape (count, 8), in an order that says nothing of the pictures'."""
        return self._codes.view(np.uint8).reshape(-1, 8)

    def __len__(self) -> int:
        return len(self._codes)

    def __or__(self, other: Fingerprints) -> Fingerprints:
        return Fingerprints(np.concatenate([self.array, other.array]))

    def contains(self, pictures: Array) -> Array:
        """For each picture, whether it is one of those remembered, perhaps saved anew."""
        found = np.isin(_codes(digests(pictures), _EXACT), self._codes)
        if pictures.ndim != 4:
            return found
        points, finest, coarsest = _points(pictures)
        # Nearly every cell that is tried is empty, which a table tells faster than a search.
        mask = 2 ** (len(self).bit_length() + 4) - 1
        occupied = np.zeros(mask + 1, bool)
        occupied[self._codes & mask] = True
        for level in np.unique(self._codes >> 56).astype(int):
            # Saving a picture again may move its limits by one level.
            possible = (finest - 1 <= level) & (level <= coarsest + 1)
            rows = np.flatnonzero(possible & ~found & (level != _EXACT))
            for block in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
                codes = _codes(_nearby_cells(points[block], level), level).ravel()
                tried = np.flatnonzero(occupied.take((codes & mask).view(np.int64)))
                places = np.searchsorted(self._codes, codes[tried]) % len(self)
                found[block[tried[self._codes[places] == codes[tried]] % len(block)]] = True
        return found


def _points(pictures: Array) -> tuple[Array, Array, Array]:
    """Each picture's projections, and the levels of the finest and coarsest grids that suit it."""
    sketched = sketches(pictures)
    if pictures.dtype.kind == "u":
        sketched /= np.iinfo(pictures.dtype).max
    signs = _constants("signs", sketched.shape[1] * _DIRECTIONS).reshape(-1, _DIRECTIONS) & 1
    contrast = np.sqrt(np.einsum("ij,ij->i", sketched[:, 1:], sketched[:, 1:]))
    # A compressor's errors average out over a large picture, so that needs less room.
    room = 0.18 * min(1, 32**2 / (pictures.shape[1] * pictures.shape[2])) ** 0.25
    points = sketched @ np.where(signs, np.float32(1), -1) / _DIRECTIONS**0.5
    return points, _level(_FINEST * np.hypot(contrast, sketched[:, 0])), _level(room * contrast)


def _level(steps: Array) -> Array:
    """The coarsest level whose step is at most so large."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.floor(np.log2(steps) + _UNIT_LEVEL).clip(_EXACT, 255), int)


def _nearest(points: Array) -> Array:
    """About how far each point is from the nearest other."""
    squares = np.empty(len(points))
    for rows in leaves(points, np.random.default_rng(0)):
        members = points[rows].astype(float)
        lengths = np.einsum("ij,ij->i", members, members)
        apart = lengths - (2 * members) @ members.T
        np.fill_diagonal(apart, np.inf)
        squares[rows] = apart.min(axis=1) + lengths
    return np.asarray(np.sqrt(squares.clip(0)))


def _cells(points: Array, level: int) -> tuple[Array, Array]:
    """A weighted sum of each point's cell numbers, and its place from the cell's middle."""
    places = np.ldexp(points, _UNIT_LEVEL - int(level))
    places += (_constants("offsets", _DIRECTIONS) / 2.0**64).astype(np.float32)
    cells = np.rint(places)
    return cells.astype(np.int64).view(np.uint64) @ _constants(
        "weights", _DIRECTIONS
    ), places - cells


def _nearby_cells(points: Array, level: int) -> Array:
    """A column for each point: its cell's sum, and those across any of the nearest lines."""
    sums, places = _cells(points, level)
    lines = np.argsort(-np.abs(places), axis=1)[:, :_LINES_TRIED]
    weights = _constants("weights", _DIRECTIONS)[lines]
    nearby = sums[None]
    for change in np.where(np.take_along_axis(places, lines, 1) > 0, weights, -weights).T:
        nearby = np.concatenate([nearby, nearby + change])
    return nearby


def _codes(hashes: Array, level: int) -> Array:
    """A byte for the level, above the hash's upper seven."""
    return np.asarray(hashes >> 8 | np.uint64(int(level) << 56))


@cache
def _constants(name: str, count: int) -> Array:
    """Random 64-bit numbers that, unlike NumPy's, are the same in every version."""
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(8 * count), "<u8")
