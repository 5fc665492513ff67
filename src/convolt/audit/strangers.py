"""How unlike the rest of a data set each picture is."""

from __future__ import annotations

import numpy as np

from convolt.data.familiarity import FEWEST, Familiarity, sample_rows
from convolt.data.memory import blocks
from convolt.data.splits import TooFewPictures, folds
from convolt.graph import Array

_FOLDS = 3
_SAMPLE = 1000
_TRUSTED_SHARE = 0.93
_PANELS, _PANEL = 8, 24
_FEWEST = 3 * FEWEST


def strangeness(features: Array, pictures: Array, strata: Array, groups: Array, seed: int) -> Array:
    """Each picture's, by what the other folds are like. Raises `TooFewPictures`."""
    held, scores = folds(groups, None, _FOLDS, seed), np.zeros(len(pictures))
    if len(pictures) - max(map(len, held)) < _FEWEST:
        raise TooFewPictures(f"each picture must be compared with {_FEWEST} of other groups")
    for fold in held:
        rows = np.delete(np.arange(len(pictures)), fold)
        rows = rows[sample_rows(len(rows), strata[rows], _SAMPLE)]
        rows = rows[_ordinary(features[rows], pictures[rows], strata[rows], seed)]
        usual = _learned(features[rows], pictures[rows], strata[rows])
        for some in (fold[block] for block in blocks(pictures, len(fold))):
            scores[some] = usual.strangeness(features[some], pictures[some])
    return scores


def least_listed(scores: Array) -> float:
    """Some data has many rare pictures, of which only the strangest are worth a look.

    Among few pictures, an ordinary one more often scores high by chance.
    """
    return float(np.clip(np.quantile(scores, 0.985), 3.2, 4.5) + 60 / len(scores))


def _ordinary(features: Array, pictures: Array, strata: Array, seed: int) -> Array:
    """Which pictures to learn from. Strangers of one kind would vouch for each other.

    So all are first judged by several panels, each too small to be likely to hold a stranger.
    """
    rng, scores = np.random.default_rng(seed), np.zeros(len(pictures))
    for _ in range(_PANELS):
        rows = rng.permutation(len(pictures))[: min(_PANEL, len(pictures) // 2)]
        scores += _learned(features[rows], pictures[rows], None).strangeness(features, pictures)
    return np.asarray(
        (scores <= np.quantile(scores, _TRUSTED_SHARE)) | _better_half(scores, strata)
    )


def _learned(features: Array, pictures: Array, strata: Array | None) -> Familiarity:
    usual = Familiarity.of(features, pictures, strata)
    assert usual is not None
    return usual


def _better_half(scores: Array, strata: Array) -> Array:
    """Of each class. A rare class is unlike the others, yet its pictures are no strangers."""
    order, counts = np.lexsort((scores, strata)), np.bincount(strata)
    ranks = np.argsort(order) - (np.cumsum(counts) - counts)[strata]
    return np.asarray(ranks < counts[strata] / 2)
