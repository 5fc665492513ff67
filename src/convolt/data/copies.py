"""Copies of one picture: finding them, and telling users of those that harm a score."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from convolt.data.memory import blocks
from convolt.data.neighbours import neighbourhoods
from convolt.data.pairs import equal_pairs
from convolt.data.sketches import digests, outlines, sketches
from convolt.findings import Finding
from convolt.graph import Array

_SEARCHES = 3
_WIDESPREAD = 1 / 3
"""By chance alone, up to a sixth of simple pictures such as digits have a look-alike."""
_LARGE_PART, _HARMLESS = 1000, 0.01
"""In a large part, so small a share passes for copies by chance, and hardly moves a score."""


def copy_pairs(pictures: Array) -> Array:
    """Rows (earlier, later) that show one picture: identical, resaved, scaled, mirrored or turned.

    Not every pair is given, but enough to connect each set of copies.
    """
    keys = digests(pictures)
    pairs = equal_pairs(keys)
    if is_comparable(pictures):
        rows = np.delete(np.arange(len(keys)), pairs[:, 1])
        alike = rows[like_copies(outlines(pictures)[rows])]
        pairs = np.concatenate([pairs, alike[_equally_lit(pictures, alike)]])
    return np.unique(np.sort(pairs, axis=1), axis=0)


def is_comparable(pictures: Array) -> bool:
    """Rows of features are not, nor pictures so small that many would look alike by chance."""
    return pictures.ndim == 4 and len(pictures) > 1 and min(pictures.shape[1:3]) >= 8


def like_copies(outlines: Array) -> Array:
    """Pairs of rows that are copies, or would be but for their exposure."""
    rng = np.random.default_rng(0)
    hoods = (hood for _ in range(_SEARCHES) for hood in neighbourhoods(outlines, rng))
    return np.concatenate([np.empty((0, 2), int), *(hood.pairs(hood.copies()) for hood in hoods)])


def _equally_lit(pictures: Array, pairs: Array) -> Array:
    rows, places = np.unique(pairs, return_inverse=True)
    means, contrasts = np.empty((2, len(rows)))
    for block in blocks(pictures, len(rows)):
        sketched = sketches(pictures[rows[block]])
        means[block], contrasts[block] = sketched[:, 0], np.linalg.norm(sketched[:, 1:], axis=1)
    a, b = places.reshape(-1, 2).T
    change = 4 * np.abs(means[a] - means[b]) + np.abs(contrasts[a] - contrasts[b])
    return np.asarray(change < 0.25 * np.maximum(contrasts[a], contrasts[b]))


def duplicate_findings(
    parts: Mapping[str, Array], names: Sequence[str], labels: Sequence[object] | None = None
) -> list[Finding]:
    """Identical pictures and look-alikes in two parts, and duplicates with different labels.

    `parts` has each part's pictures. `names` and `labels` run through all parts, in their order.
    """
    keys = np.concatenate([digests(pictures) for pictures in parts.values()])
    part = np.repeat(np.arange(len(parts)), [len(pictures) for pictures in parts.values()])
    copies, alike = _across(list(parts.values()), part)
    findings = []

    def tell(summary: str, sign: str, pairs: Array) -> None:
        if items := sorted(f"{names[i]} {sign} {names[j]}" for i, j in pairs.tolist()):
            findings.append(Finding("duplicates", summary, items))

    for (a, first), (b, second) in combinations(enumerate(parts), 2):
        where = f"in both the {first} and {second} parts"
        in_a, in_b = np.flatnonzero(part == a), np.flatnonzero(part == b)
        _, i, j = np.intersect1d(keys[in_a], keys[in_b], return_indices=True)
        tell(f"Duplicates: identical pictures {where}", "=", np.column_stack([in_a[i], in_b[j]]))
        few, many = (_one_each(pairs[(part[pairs] == (a, b)).all(1)]) for pairs in (copies, alike))
        smaller = min(len(in_a), len(in_b))
        pairs = many if len(many) > _WIDESPREAD * smaller else few
        pairs = pairs[~np.isin(keys[pairs[:, 1]], keys[in_a])]
        if smaller <= _LARGE_PART or len(pairs) > _HARMLESS * smaller:
            tell(f"Look-alikes {where}, which may flatter a score", "~", pairs)
    if labels is not None and (
        items := [
            f"{names[i]} ({labels[i]}) = {names[j]} ({labels[j]})"
            for i, j in equal_pairs(keys).tolist()
            if labels[i] != labels[j]
        ]
    ):
        findings.append(Finding("conflicts", "Duplicates with conflicting labels", items))
    return findings


def _across(parts: list[Array], part: Array) -> tuple[Array, Array]:
    """Pairs (earlier, later) from different parts: those like copies, and all look-alikes."""
    copies, alike = [np.empty((0, 2), int)], [np.empty((0, 2), int)]
    if len(parts) > 1 and is_comparable(max(parts, key=len)):
        everything = np.concatenate([outlines(pictures) for pictures in parts])
        for hood in neighbourhoods(everything, np.random.default_rng(0)):
            earlier = part[hood.rows, None] > part[hood.rows]
            same = hood.copies()
            copies.append(hood.pairs(earlier & same))
            alike.append(hood.pairs(earlier & (same | hood.near(clearly=True) | hood.alone())))
    return np.concatenate(copies)[:, ::-1], np.concatenate(alike)[:, ::-1]


def _one_each(pairs: Array) -> Array:
    """For each later row, the last of its pairs, which is its nearest."""
    return np.asarray(pairs[::-1][np.unique(pairs[::-1, 1], return_index=True)[1]])
