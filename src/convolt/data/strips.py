"""Many pictures resized by two calls of Pillow, since for small ones a call outweighs the work.

A strip is an image that has pictures of one size, one below the other.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from convolt.graph import Array

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

_TRIED_PIXELS = 1000


class Resampling(NamedTuple):
    """The arguments of `Image.resize`."""

    size: tuple[int, int]
    kind: Image.Resampling
    box: Box


def resampled(strip: Image.Image, count: int, how: Resampling) -> Array:
    """Exactly what `Image.resize` gives for each picture, as (count, height, width, channels)."""
    if count == 1:
        return np.atleast_3d(np.asarray(strip.resize(*how)))[None]
    resize = _together if _agrees(strip.height // count, strip.width, how) else _one_by_one
    return resize(strip, count, how)


def _one_by_one(strip: Image.Image, count: int, how: Resampling) -> Array:
    height = strip.height // count
    boxes = ((0, top, strip.width, top + height) for top in range(0, strip.height, height))
    return np.concatenate([resampled(strip.crop(box), 1, how) for box in boxes])


def _together(strip: Image.Image, count: int, how: Resampling) -> Array:
    """Along the rows, then with the pictures side by side along the columns. So none mix."""
    (columns, rows), kind, (left, top, right, bottom) = how
    height = strip.height // count
    strip = strip.resize((columns, strip.height), kind, (left, 0, right, strip.height))
    abreast = np.asarray(strip).reshape(count, height, -1).swapaxes(0, 1).reshape(height, -1)
    width = abreast.shape[1]
    done = Image.fromarray(abreast).resize((width, rows), kind, (0, top, width, bottom))
    return np.asarray(done).reshape(rows, count, columns, -1).swapaxes(0, 1)


@functools.lru_cache
def _agrees(height: int, width: int, how: Resampling) -> bool:
    """For some proportions Pillow begins with the columns, which rounds differently.

    Which ones depends on its version, so noise is tried both ways.
    """
    count = 2 + _TRIED_PIXELS // math.prod(how.size)
    noise = np.random.default_rng(0).integers(0, 256, (count * height, width), np.uint8)
    strip = Image.fromarray(noise)
    return np.array_equal(_together(strip, count, how), _one_by_one(strip, count, how))
