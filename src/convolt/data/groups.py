"""Which pictures belong together, and so must stay on one side of a split."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convolt.data.copies import copy_pairs
from convolt.data.neighbours import components, equal_pairs
from convolt.data.sketches import digests
from convolt.graph import Array


@dataclass(frozen=True, eq=False)
class Groups:
    numbers: Array
    """Each picture's group, counted from 0 without gaps."""
    description: str
    """How they were found, as a phrase that can follow "held back, "."""


def find_groups(
    pictures: Array,
    named: Array | None = None,
    strata: Array | None = None,
    *,
    chosen: bool = False,
) -> Groups:
    """Join named groups, copies and look-alikes.

    `named` has each picture's group, or -1 for none; `strata` has its class. Names that the user
    has `chosen` are kept even if they are too few to split by. Of rows that are no pictures, only
    identical ones are joined.
    """
    pairs = copy_pairs(pictures) if pictures.ndim == 4 else equal_pairs(digests(pictures))
    description = "keeping copies together"
    if named is not None:
        rows = np.flatnonzero(named >= 0)
        pairs = np.concatenate([pairs, rows[equal_pairs(named[rows])]])
        description = "keeping named groups and copies together"
    return Groups(np.unique(components(len(pictures), pairs), return_inverse=True)[1], description)
