"""Telling identical pictures apart from others, and holding some back for validation."""

from __future__ import annotations

import hashlib

import numpy as np

from convolt import errors
from convolt.graph import Array


class TooFewPictures(ValueError):
    """Nothing can be held back without leaving a class with nothing to train on."""


def fingerprints(pictures: Array) -> Array:
    """A 64-bit number for each picture, which is equal for identical pictures."""
    rows = np.asarray(pictures)  # A row of an `np.memmap` takes as long to make as to hash.
    digests = (hashlib.sha256(row.tobytes()).digest()[:8] for row in rows)
    return np.frombuffer(b"".join(digests), "<u8")


def split(
    pictures: Array, labels: Array | None, fraction: float, seed: int = 0
) -> tuple[Array, Array]:
    """The row numbers to train on and to validate on. See `split_groups`."""
    return split_groups(fingerprints(pictures), labels, fraction, seed)


def split_groups(
    groups: Array, labels: Array | None, fraction: float, seed: int = 0
) -> tuple[Array, Array]:
    """Hold back about `fraction` of each class, keeping the rows of a group on one side.

    Every class keeps a picture to train on. `labels` has one label a row, or is None.
    """
    errors.number("the validation fraction", fraction, above=0, below=1)
    classes = np.zeros(len(groups), int)
    if labels is not None:
        classes = np.unique(labels, return_inverse=True)[1]
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    # Pictures with conflicting labels stay in training: no answer to them would be right.
    clear = np.setdiff1d(np.arange(len(first)), group[classes != classes[first][group]])
    candidates = np.random.default_rng(seed).permutation(np.sort(first[clear]))
    candidates = candidates[np.argsort(classes[candidates], kind="stable")]
    counts = np.bincount(classes[candidates])
    quotas = _quotas(counts, fraction)
    if not quotas.any():
        raise TooFewPictures("a validation part needs a class with at least two different pictures")
    rank = np.arange(len(candidates)) - np.repeat(np.cumsum(counts) - counts, counts)
    held = np.isin(group, group[candidates[rank < np.repeat(quotas, counts)]])
    return np.flatnonzero(~held), np.flatnonzero(held)


def _quotas(counts: Array, fraction: float) -> Array:
    """Whole shares of the counts that add up as the exact ones do, by largest remainder."""
    exact = counts * fraction
    quotas = exact.astype(int)
    missing = max(1, round(exact.sum())) - quotas.sum()
    by_remainder = np.argsort(quotas - exact, kind="stable")
    quotas[by_remainder[(quotas < counts - 1)[by_remainder]][:missing]] += 1
    return quotas
