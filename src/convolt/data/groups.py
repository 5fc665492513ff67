"""Which pictures belong together, and so must stay on one side of a split."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convolt.data.copies import is_comparable, like_copies
from convolt.data.look_alikes import look_alikes
from convolt.data.pairs import FEW_COPIES, components, equal_pairs, joined
from convolt.data.sketches import digests, outlines
from convolt.graph import Array

_FEWEST_GROUPS = 3
"""With fewer in a class, holding one back would cost half of what the class learns from."""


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
    count = len(pictures)
    strata = np.zeros(count, int) if strata is None else np.unique(strata, return_inverse=True)[1]
    given = np.full(count, -1) if named is None else np.asarray(named)
    named = given if chosen else np.where(_too_coarse(given, strata), -1, given)
    rows, others = np.flatnonzero(named >= 0), np.flatnonzero(named < 0)
    keys = digests(pictures)
    pairs = [rows[equal_pairs(named[rows])], others[equal_pairs(keys[others])]]
    by_name = components(count, pairs[0])
    numbers = components(count, np.concatenate(pairs))
    copies, uniform = equal_pairs(keys), False
    if is_comparable(pictures):
        outlined = outlines(pictures)
        # A blank frame says nothing of the videos that have one.
        copies = copies[outlined[copies[:, 0]].any(axis=1)]
        # A small named group may be copies of one frame, whose video has no name.
        small = np.flatnonzero(np.bincount(by_name)[by_name] <= FEW_COPIES)
        if len(rows):  # A named group's mean outline would hide a copy among its pictures.
            copies = np.concatenate([copies, like_copies(outlined)])
            outlined = outlined[small]
        if len(small):
            alike, uniform = look_alikes(outlined, numbers[small], strata[small])
            numbers = joined(numbers, small[equal_pairs(alike)], strata)
    if count:
        numbers = joined(numbers, copies, strata)
    phrases = [_kept(numbers, by_name, len(np.unique(named[rows])))]
    if dropped := len(np.unique(given[named != given])):
        phrases.append(f"too few named groups ({dropped:,}) to split by")
    if uniform:
        phrases.append("a class's pictures nearly all look alike, so other scenes may score less")
    return Groups(numbers, "; ".join(phrases))


def _too_coarse(named: Array, strata: Array) -> Array:
    """The rows whose names cannot serve: if most classes have too few groups, those classes'.

    One subfolder in each class, or one for each of two years, leaves nothing to choose from.
    """
    own = np.where(named < 0, -1 - np.arange(len(named)), named)
    cells = np.unique(np.unique(own, return_inverse=True)[1] * len(named) + strata)
    few = np.bincount(cells % max(1, len(named))) < _FEWEST_GROUPS
    return np.asarray(few[strata] & (2 * few.sum() >= len(few)))


def _kept(numbers: Array, by_name: Array, names: int) -> str:
    sizes = np.bincount(numbers)
    any_alike = len(sizes) < len(np.unique(by_name))
    if names:
        alike = f", and look-alikes together ({len(sizes):,} groups in all)" if any_alike else ""
        return f"keeping {names:,} named {'groups' if names > 1 else 'group'} whole{alike}"
    if any_alike:
        return f"keeping look-alikes together ({len(sizes):,} groups in all)"
    return "at random, having found no groups"
