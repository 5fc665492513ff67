"""The chance that each label is wrong, from the scores of a model that never saw its picture."""

from __future__ import annotations

import numpy as np

from convolt.data.pairs import equal_pairs
from convolt.graph import Array

DOUBTFUL = 0.05
"""The chance of being wrong from which a label is listed."""

_FACTORS = np.geomspace(1, 64, 25)
_SHARES = np.geomspace(0.001, 0.3, 30)
_ROWS_TO_FIT_BY = 5000
_LEAST_SHARE = 0.005
"""Assumed of any data, so that one glaring mistake among clean labels still stands out."""


def doubts(scores: Array, labels: Array, keys: Array) -> tuple[Array, Array]:
    """Each label's chance of being wrong, and the likeliest other class.

    Labels are taken to be right, but for a share that were swapped for another class at random.
    That share, and the factor that turns scores into logits, are estimated from the labels.
    Where classes overlap the factor is low, so that a disagreement counts for little.
    `keys` are equal for identical pictures.
    """
    rows, others = np.arange(len(labels)), scores.shape[1] - 1
    scores = scores / np.sqrt(_usual_scores(scores, labels))
    some = rows[:: -(-len(rows) // _ROWS_TO_FIT_BY)]
    factor, share = _factor_and_share(scores[some], labels[some])
    share, probabilities = max(share, _LEAST_SHARE), _softmax(factor * scores)
    belief = probabilities[rows, labels]
    wrong = share * (1 - belief) / others
    chances = wrong / (wrong + (1 - share) * belief)
    rivals = np.where(np.arange(others + 1) == labels[:, None], -np.inf, scores).argmax(axis=1)

    # Of identical pictures with two labels one is surely wrong, however rare mistakes are.
    pairs = equal_pairs(keys)
    for row, twin in np.concatenate([pairs, pairs[:, ::-1]]):
        own, other = probabilities[row, labels[[row, twin]]]
        if other > own:
            chances[row], rivals[row] = max(chances[row], other / (own + other)), labels[twin]
    return chances, rivals


def _factor_and_share(scores: Array, labels: Array) -> tuple[float, float]:
    """Their means given the labels. Among few pictures the likeliest share is too often none."""
    rows, others = np.arange(len(labels)), scores.shape[1] - 1
    beliefs = np.array([_softmax(factor * scores)[rows, labels] for factor in _FACTORS])[..., None]
    evidence = np.log((1 - _SHARES) * beliefs + _SHARES * (1 - beliefs) / others).sum(axis=1)
    weights = np.exp(evidence - evidence.max()) * np.sqrt(_SHARES)  # Jeffreys' prior.
    weights /= weights.sum()
    return float(weights.sum(axis=1) @ _FACTORS), float(weights.sum(axis=0) @ _SHARES)


def _usual_scores(scores: Array, labels: Array) -> Array:
    """What each class's own pictures score, against the best class's.

    A rare class scores low even where it is right, and would have all its labels doubted.
    """
    own = scores[np.arange(len(labels)), labels]
    by_class = np.split(own[np.argsort(labels)], np.cumsum(np.bincount(labels))[:-1])
    usual = np.array([np.quantile(some, 0.6) for some in by_class], np.float32).clip(0.1)
    return np.asarray(usual / usual.max())


def _softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=1, keepdims=True))
