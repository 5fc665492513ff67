"""Copies of one picture: finding them, and telling users of those that harm a score."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from convolt.data.neighbours import equal_pairs, leaves
from convolt.data.sketches import digests, outlines, poses, sketches
from convolt.findings import Finding
from convolt.graph import Array


def copy_pairs(pictures: Array) -> Array:
    """Rows (earlier, later) that show one picture: identical, resaved, mirrored or turned."""
    return _pairs(digests(pictures), sketches(pictures))


def _pairs(keys: Array, sketched: Array) -> Array:
    edges = outlines(sketched)
    pairs = [equal_pairs(keys)]
    squares = np.abs(edges).reshape(sketched.shape)
    for rows in leaves((squares + squares.transpose(0, 2, 1)).reshape(edges.shape)):
        likeness = (poses(edges[rows]).transpose(1, 0, 2) @ edges[rows].T).max(axis=0)
        pairs.append(np.sort(rows[np.argwhere(np.triu(likeness > 0.995, 1))], axis=1))
    return np.unique(np.concatenate(pairs), axis=0)


def duplicate_findings(
    parts: Mapping[str, Array], names: Sequence[str], labels: Sequence[object] | None = None
) -> list[Finding]:
    """Identical pictures and look-alikes in two parts, and duplicates with different labels.

    `parts` has each part's pictures. `names` and `labels` run through all parts, in their order.
    """
    keys = np.concatenate([digests(pictures) for pictures in parts.values()])
    part = np.repeat(list(parts), [len(pictures) for pictures in parts.values()])
    findings = []
    for a, b in combinations(parts, 2):
        in_a, in_b = np.flatnonzero(part == a), np.flatnonzero(part == b)
        _, i, j = np.intersect1d(keys[in_a], keys[in_b], return_indices=True)
        same = zip(in_a[i], in_b[j], strict=True)
        if items := sorted(f"{names[i]} = {names[j]}" for i, j in same):
            summary = f"Duplicates: identical pictures in both the {a} and {b} parts"
            findings.append(Finding("duplicates", summary, items))
    if labels is not None:
        items = [
            f"{names[i]} ({labels[i]}) = {names[j]} ({labels[j]})"
            for i, j in equal_pairs(keys).tolist()
            if labels[i] != labels[j]
        ]
        if items:
            findings.append(Finding("conflicts", "Duplicates with conflicting labels", items))
    return findings
