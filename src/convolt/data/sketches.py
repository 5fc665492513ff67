"""Small summaries of pictures, by which they are compared without a network.

A sketch is the lowest frequencies of a picture's cosine transform. Mirroring or turning the
picture only changes their signs and order, so all eight poses are compared at little cost.
"""

from __future__ import annotations

import hashlib
from functools import cache
from itertools import pairwise

import numpy as np

from convolt.graph import Array

_SIDES = (10, 6, 6)
"""Frequencies a side: of the channels' mean, and of two contrasts between the channels."""
_VALUES_AT_ONCE = 2**17


def digests(pictures: Array) -> Array:
    """A 64-bit number for each picture or row, which is equal for identical ones."""
    rows = np.asarray(pictures)  # A row of an `np.memmap` takes as long to make as to hash.
    hashes = (hashlib.sha256(row.tobytes()).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(hashes), "<u8")


@np.errstate(invalid="ignore", over="ignore")
def sketches(pictures: Array) -> Array:
    """A row for each picture. It starts with the mean, and is zeros if a value is not finite."""
    count, height, width, channels = pictures.shape
    planes = min(channels, len(_SIDES))
    plane, u, v = _frequencies(planes)
    side = _SIDES[0]
    down = _cosines(height, side)
    across = np.kron(_cosines(width, side), _cosines(channels, planes)).T
    wanted = (u * side + v) * planes + plane
    result = np.empty((count, len(wanted)), np.float32)
    step = max(1, _VALUES_AT_ONCE // (height * width * channels))
    for start in range(0, count, step):
        block = np.asarray(pictures[start : start + step], np.float32)
        columns = down @ block.reshape(len(block), height, -1)
        spectra = (columns.reshape(-1, len(across)) @ across).reshape(len(block), -1)
        spectra.take(wanted, axis=1, out=result[start : start + step], mode="clip")
    result[~np.isfinite(result.sum(axis=1))] = 0
    return result


def outlines(pictures: Array) -> Array:
    """Sketches of length 1 that ignore exposure. Those of flat pictures are zeros.

    Square roots keep a few strong frequencies, such as a vignette's, from drowning the others.
    """
    result = sketches(pictures)
    plane, u, v = _frequencies_of(result)
    weights = np.float32(np.where(plane, 2, 1) * (u + v > 0))  # Colours vary less than light.
    for block in np.array_split(result, result.size // _VALUES_AT_ONCE + 1):
        strengths = np.abs(block) * weights
        totals = strengths.sum(axis=1, keepdims=True)
        varied = totals > 1e-3 * np.abs(block[:, :1])
        np.copysign(np.sqrt(strengths / np.where(varied, totals, 1)), block, out=block)
        block[~varied[:, 0]] = 0
    return result


def distances(a: Array, b: Array) -> Array:
    """From each outline of `a` to each of `b`: 1 less their product in the best of eight poses."""
    order, _, runs = _poses(a.shape[1])
    result = np.empty((len(a), len(b)), np.float32)
    step = max(1, _VALUES_AT_ONCE // 8 // len(b), 32)
    columns = np.ascontiguousarray(b.T)
    for start in range(0, len(a), step):
        rows = a[start : start + step]
        rows = np.concatenate([rows, rows[:, order]])
        # Each mirror negates two of these four sums, and both mirrors negate the middle two.
        even, odd_across, odd_down, odd = (rows[:, run] @ columns[run] for run in runs)
        plain = np.abs(odd_across + odd_down) + odd
        best = np.maximum(plain, np.abs(odd_across - odd_down) - odd, out=plain)
        best += even
        result[start : start + step] = 1 - np.maximum(*np.split(best, 2))
    return result


def aligned(a: Array, b: Array) -> Array:
    """Each row of `a`, in the pose that is most like the same row of `b`."""
    order, signs, _ = _poses(a.shape[1])
    turned = a[:, order]
    best = np.hstack([(a * b) @ signs.T, (turned * b) @ signs.T]).argmax(axis=1)
    return np.asarray(np.where(best[:, None] < 4, a, turned) * signs[best % 4])


def without_pose(rows: Array) -> Array:
    """Fewer numbers, which are the same in every pose."""
    order, _, runs = _poses(rows.shape[1])
    _, u, v = _frequencies_of(rows)
    chosen = np.flatnonzero((u <= v) & (v < 6))
    pair = rows[:, chosen], rows[:, order[chosen]]
    for half in pair:
        np.abs(half, out=half, where=chosen >= runs[0].stop)
    return np.ascontiguousarray(pair[0] + pair[1])


@cache
def _frequencies(planes: int) -> Array:
    """The plane and the frequencies down and across of each column, by how mirrors change it."""
    cells = [(p, u, v) for p in range(planes) for u, v in np.ndindex(_SIDES[p], _SIDES[p])]
    return np.array(sorted(cells, key=lambda cell: (cell[1] % 2, cell[2] % 2))).T


def _frequencies_of(rows: Array) -> Array:
    return _frequencies(_planes(rows.shape[1]))


def _planes(length: int) -> int:
    return int(np.searchsorted(np.cumsum(np.square(_SIDES)), length)) + 1


@cache
def _poses(length: int) -> tuple[Array, Array, list[slice]]:
    """The columns' order when transposed, their signs in four mirrorings, and runs of one sign."""
    plane, u, v = _frequencies(_planes(length))
    order = np.lexsort((u, v, plane, u % 2, v % 2))
    signs = np.array([(-1) ** (i * u + j * v) for i, j in np.ndindex(2, 2)], np.float32)
    return order, signs, [slice(*ends) for ends in pairwise(range(0, length + 1, length // 4))]


def _cosines(length: int, count: int) -> Array:
    frequencies = np.arange(count)[:, None]
    waves = np.cos(np.pi * frequencies * (np.arange(length) + 0.5) / length) / length
    return (waves * np.where(frequencies, 2**0.5, 1) * (frequencies < length)).astype(np.float32)
