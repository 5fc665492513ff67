"""Small summaries of pictures, by which they are compared without a network."""

from __future__ import annotations

import hashlib
from functools import cache

import numpy as np

from convolt.data.memory import blocks
from convolt.graph import Array

SIDE = 12
"""A sketch has this many frequencies down, and as many across."""


def digests(pictures: Array) -> Array:
    """A 64-bit number for each picture or row, which is equal for identical ones."""
    rows = np.asarray(pictures)  # A row of an `np.memmap` takes as long to make as to hash.
    return np.frombuffer(
        b"".join(hashlib.sha256(row.tobytes()).digest()[:8] for row in rows), "<u8"
    )


def sketches(pictures: Array) -> Array:
    """The lowest frequencies of each grey picture's cosine transform: (count, SIDE, SIDE)."""
    count, height, width, channels = pictures.shape
    down, across = _cosines(height), np.repeat(_cosines(width), channels, axis=1).T / channels
    result = np.empty((count, SIDE, SIDE), np.float32)
    for block in blocks(pictures):
        rows = pictures[block].reshape(-1, height, width * channels).astype(np.float32)
        result[block] = down @ rows @ across
    return result


def outlines(sketches: Array) -> Array:
    """Rows of length 1 that show edges, whatever the exposure. A flat picture gives zeros."""
    edges = (sketches * np.hypot(*np.mgrid[:SIDE, :SIDE]).astype(np.float32)).reshape(-1, SIDE**2)
    lengths = np.linalg.norm(edges, axis=1, keepdims=True)
    flat = lengths <= 1e-3 * np.abs(sketches[:, :1, 0])
    return np.asarray(edges / np.where(flat, np.inf, lengths))


def poses(outlines: Array) -> Array:
    """Each outline mirrored and turned in all eight ways: (count, 8, SIDE * SIDE)."""
    upright = outlines.reshape(-1, SIDE, SIDE)
    signs = np.float32(-1) ** np.arange(SIDE, dtype=np.float32)
    turned = [
        square * down * across
        for square in (upright, upright.transpose(0, 2, 1))
        for down in (1, signs[:, None])
        for across in (1, signs)
    ]
    return np.stack(turned, axis=1).reshape(-1, 8, SIDE**2)


@cache
def _cosines(length: int) -> Array:
    frequencies = np.arange(SIDE)[:, None]
    waves = np.cos(np.pi * frequencies * (np.arange(length) + 0.5) / length) / length
    return (waves * np.where(frequencies, 2**0.5, 1) * (frequencies < length)).astype(np.float32)
