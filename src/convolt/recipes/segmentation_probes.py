"""Whether mirroring or turning a picture leaves its pixels in their classes."""

from __future__ import annotations

import numpy as np

from convolt.data.masks.targets import MaskSet
from convolt.graph import Array

_PICTURES = 48
_CLEAR_LEAN = 0.15


def symmetries(pictures: Array, masks: MaskSet) -> tuple[bool, bool, bool]:
    """Whether it is harmless to mirror left to right, to mirror upside down, and to turn.

    It is not where a class keeps to one side, as sky or a left lung does, or where its lines keep
    to one direction.
    """
    rows = np.unique(np.linspace(0, len(pictures) - 1, _PICTURES).astype(int))
    traits = np.array(
        [
            _traits(picture, mask == masks.pixel_values[:-1, None, None])
            for picture, mask in zip(pictures[rows], masks.select(rows).y, strict=True)
        ]
    )
    traits = np.ma.masked_invalid(traits)
    leans = np.ma.abs(traits.mean(axis=0)) > np.ma.maximum(traits.std(axis=0), _CLEAR_LEAN)
    sideways, upwards, slanted, upright = leans.filled(False).any(axis=0).tolist()
    across, down = not (sideways or slanted), not (upwards or slanted)
    return across, down, across and down and not upright


def _traits(picture: Array, members: Array) -> Array:
    """For each class, from -1 to 1: its place across and down, its slant and its uprightness."""
    down, across = np.gradient(picture.mean(axis=2, dtype=np.float32))
    row, column = np.meshgrid(*(np.linspace(-1, 1, side) for side in down.shape), indexing="ij")
    ones, energy = np.ones(down.shape), across**2 + down**2
    maps = np.array(
        [column, row, 2 * across * down, across**2 - down**2, ones, ones, energy, energy]
    )
    sums = members.reshape(len(members), -1) @ maps.reshape(len(maps), -1).T
    with np.errstate(invalid="ignore"):
        return np.asarray(sums[:, :4] / sums[:, 4:])
