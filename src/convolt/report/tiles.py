"""Arrays made fit to look at: pixels, filters and feature maps as RGB pictures from 0 to 1."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps

if TYPE_CHECKING:
    from convolt.graph import Array
    from convolt.model import Model

_MOST_TILES = 64
_LARGEST_TILE = 128


def as_rgb(picture: Array) -> Array:
    """An H×W×C picture in RGB. Deep pixels and floats are stretched to their own range."""
    picture = _in_three_channels(picture)
    if picture.dtype == np.uint8:
        return picture / np.float32(255)
    return _scaled(picture - picture.min())


def with_heat(picture: Array, heat: Array) -> Array:
    """A picture under its heat map. The picture turns grey, so that all colour is heat."""
    opacity = 0.7 * np.sqrt(heat)[..., None]
    colours = colormaps["turbo"](0.15 + 0.75 * heat)[..., :3]
    blended: Array = as_rgb(picture).mean(2, keepdims=True) * (1 - opacity) + colours * opacity
    return blended


def filter_tiles(model: Model) -> Array | None:
    """The first convolution's filters, with mid-grey for zero. None if the model has none."""
    kernel = next((weight for weight in model.weights.values() if weight.ndim == 4), None)
    if kernel is None:
        return None
    filters = _in_three_channels(np.moveaxis(kernel, 3, 0)[:_MOST_TILES])
    return np.stack([_scaled(one) / 2 + 0.5 for one in filters])


def feature_tiles(features: Array) -> Array:
    """The channels of one picture's H×W×C features, each stretched to its own range."""
    step = math.ceil(max(features.shape[:2]) / _LARGEST_TILE)
    channels = np.moveaxis(features[::step, ::step], 2, 0)[:_MOST_TILES]
    return np.stack([colormaps["viridis"](_scaled(c - c.min()))[..., :3] for c in channels])


def mosaic(tiles: Array, columns: int = 16) -> Array:
    """RGB tiles in rows, on white. Small tiles are enlarged, so that the gaps look thin."""
    zoom = math.ceil(24 / max(tiles.shape[1:3]))
    tiles = tiles.repeat(zoom, 1).repeat(zoom, 2)
    gap = max(tiles.shape[1:3]) // 12
    padding = ((0, -len(tiles) % columns), (0, gap), (0, gap), (0, 0))
    rows = np.pad(tiles, padding, constant_values=1)
    return np.vstack([np.hstack(list(row)) for row in np.split(rows, len(rows) // columns)])


def _in_three_channels(array: Array) -> Array:
    """Any other number of channels is shown as the grey of their mean."""
    if array.shape[-1] == 3:
        return array
    return np.repeat(array.mean(-1, keepdims=True).astype(array.dtype), 3, -1)


def _scaled(array: Array) -> Array:
    """Divided by its largest magnitude, unless it is all zero."""
    return array / (float(np.abs(array).max()) or 1)
