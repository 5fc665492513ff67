"""Some numbers that say how a picture looks: how bright and where, how colourful, how rough.

They are read from a lattice of points, so a large picture costs no more than a small one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convolt.graph import Array

_LATTICE = 32
"""The most points along a side."""
_REACHES = (1, 2, 4, 8, 16)
"""The distances, in pixels, over which roughness is measured."""
_QUANTILES = np.array([0.02, 0.25, 0.5, 0.75, 0.98])
_GREY_LEVELS = 8
_LEVELS = {1: 16, 2: 8, 3: 5}
"""The steps of each band in the histogram of colours, by the number of bands."""
_CELLS = 4
"""The side of the grid that tells where a picture is bright, and where it has edges."""
_FAINTEST = 0.002
"""Added before a logarithm: about half a step of an 8-bit pixel."""
_PICTURES_AT_ONCE = 128


class Appearance(NamedTuple):
    """Each has a row for each picture."""

    look: Array
    """Brightness, colour and roughness, of the picture as a whole."""
    layout: Array
    """Where it is bright, and where it has edges."""
    histogram: Array
    """Of its colours."""


def value_range(pictures: Array) -> Array:
    """The darkest and the brightest value, where the white of integer pixels is 1."""
    return np.array([pictures.min(), pictures.max()], np.float32) / _white(pictures)


def negatives(pictures: Array) -> Array:
    """The pictures with dark and bright swapped, within the range that they use."""
    return np.asarray(pictures.max() - pictures + pictures.min())


def appearance(pictures: Array, span: Array) -> Appearance:
    """`span` is a `value_range`. Reversed, it gives the appearance of the pictures' negatives."""
    starts = range(0, max(len(pictures), 1), _PICTURES_AT_ONCE)
    blocks = [_describe(pictures[start : start + _PICTURES_AT_ONCE], span) for start in starts]
    return Appearance(*map(np.concatenate, zip(*blocks, strict=True)))


def _describe(pictures: Array, span: Array) -> Appearance:
    count, height, width, channels = pictures.shape
    low, extent = span[0], span[1] - span[0] or np.float32(1)
    # More than three channels are averaged into three bands, and two into two.
    bands = np.eye(min(channels, 3), dtype=np.float32)[np.arange(channels) * 3 // max(channels, 3)]
    bands /= bands.sum(axis=0) * _white(pictures) * extent
    to_grey = bands.mean(axis=1)

    def points(margin: int = 0, down: int = 0, across: int = 0) -> Array:
        rows, columns = _lattice(height, margin, down), _lattice(width, margin, across)
        chosen = pictures[:, rows, columns]
        return chosen.astype(np.float32).reshape(count, chosen.shape[1] * chosen.shape[2], channels)

    def grey_at(margin: int, down: int, across: int) -> Array:
        chosen = points(margin, down, across)
        return np.asarray(chosen[..., 0] * to_grey if channels == 1 else chosen @ to_grey)

    colours = np.tensordot(bands.T, points(), (1, 2)) - low / extent
    grey = colours.mean(axis=0)
    ranks = (_QUANTILES * (grey.shape[1] - 1)).round().astype(int)
    columns = [*np.sort(grey)[:, ranks].T, _log(grey.std(axis=1))]
    columns += [*_histograms(grey[None], _GREY_LEVELS).T]
    layout = [grey @ _cells(height, width, 0)]
    if channels > 1:
        tints = colours - grey
        columns += [*tints[1:].mean(axis=2), *_log(tints.std(axis=2))]
    for reach in (reach for reach in _REACHES if 6 * reach <= min(height, width)):
        twice = 2 * grey_at(reach, 0, 0)
        down = twice - grey_at(reach, reach, 0) - grey_at(reach, -reach, 0)
        across = twice - grey_at(reach, 0, reach) - grey_at(reach, 0, -reach)
        bumps = down + across
        energy = np.mean(bumps * bumps, axis=1)
        columns += [_log(np.abs(down).mean(axis=1)), _log(np.abs(across).mean(axis=1))]
        if reach == 1:  # Noise is far rougher than any photo, and a drawing far flatter.
            columns.append(energy / (20 * grey.var(axis=1) + 1e-3))
            columns.append(np.mean(np.abs(bumps) < 0.01, axis=1, dtype=np.float32))
            cells = _cells(height, width, reach)
            layout += [np.sqrt(np.abs(down) @ cells), np.sqrt(np.abs(across) @ cells)]
        # The last tells bright marks on a dark ground from dark marks on a bright one.
        columns += [_log(np.sqrt(energy)), np.mean(bumps * np.abs(bumps), axis=1) / (energy + 1e-4)]
    histogram = _histograms(colours, _LEVELS[len(colours)])
    return Appearance(np.stack(columns, axis=1), np.hstack(layout), histogram)


def _histograms(colours: Array, levels: int) -> Array:
    """The square root of the share of points in each cell of the colour cube."""
    bands, count, points = colours.shape
    steps = (np.nan_to_num(colours).clip(0, 0.999) * levels).astype(np.int32)
    cells = np.arange(count)[:, None]
    for band in steps:
        cells = cells * levels + band
    counts = np.bincount(cells.ravel(), minlength=count * levels**bands)
    return np.asarray(np.sqrt(counts.reshape(count, levels**bands) / points), np.float32)


def _cells(height: int, width: int, margin: int) -> Array:
    """A matrix that averages the lattice's points over each cell of the grid."""
    sides = []
    for length in (height, width):
        count = len(range(length)[_lattice(length, margin, 0)])
        cells = min(count, _CELLS)
        inside = np.eye(cells, dtype=np.float32)[np.arange(count) * cells // count]
        sides.append(inside / inside.sum(axis=0))
    return np.kron(*sides)


def _lattice(length: int, margin: int, shift: int) -> slice:
    return slice(margin + shift, length - margin + shift, -(-(length - 2 * margin) // _LATTICE))


def _log(spread: Array) -> Array:
    return np.asarray(np.log(spread + _FAINTEST))


def _white(pictures: Array) -> int:
    return np.iinfo(pictures.dtype).max if pictures.dtype.kind == "u" else 1
