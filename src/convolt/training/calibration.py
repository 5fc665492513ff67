"""Temperature scaling: one divisor of the logits that makes confidence match accuracy."""

from __future__ import annotations

import math

import numpy as np

from convolt.graph import Array

_COLDEST, _HOTTEST = 0.05, 20.0
_HALVINGS = 16


def best_temperature(logits: Array, truth: Array) -> float:
    """The temperature with the least cross entropy, found by bisection on its slope.

    As in Platt scaling, the labels are trusted a little less than fully, by one sample's worth. A
    small set with no mistakes would otherwise drive every probability to 0 or 1.
    """
    logits = logits - logits.max(axis=1, keepdims=True)
    doubt = 1 / (len(truth) + 1)
    wanted = (1 - doubt) * logits[np.arange(len(truth)), truth].mean() + doubt * logits.mean()
    low, high = _COLDEST, _HOTTEST
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        odds = np.exp(logits / middle)
        expected = np.mean(np.vecdot(odds, logits) / odds.sum(axis=1))
        low, high = (middle, high) if expected > wanted else (low, middle)
    return math.sqrt(low * high)
