"""Temperature scaling: one divisor of the logits that makes confidence match accuracy."""

from __future__ import annotations

import math

import numpy as np

from convolt.graph import Array

_COLDEST, _HOTTEST = 0.05, 20.0
_HALVINGS = 16
_PRIOR_GROUPS = 30
"""With so many independent samples, the temperature goes halfway from 1 to what they ask for."""


def best_temperature(logits: Array, truth: Array, groups: int) -> float:
    """The divisor of the logits with the least cross entropy, drawn towards 1 if groups are few.

    As in Platt scaling, the labels are trusted a little less than fully, by one sample's worth. A
    small set with no mistakes would otherwise drive every probability to 0 or 1.
    """
    logits = logits - logits.max(axis=1, keepdims=True)
    doubt = 1 / (len(truth) + 1)
    wanted = (1 - doubt) * logits[np.arange(len(truth)), truth].mean() + doubt * logits.mean()
    low, high = _COLDEST, _HOTTEST
    for _ in range(_HALVINGS):  # Bisection, on the slope of the cross entropy.
        middle = math.sqrt(low * high)
        odds = np.exp(logits / middle)
        expected = np.mean(np.vecdot(odds, logits) / odds.sum(axis=1))
        low, high = (middle, high) if expected > wanted else (low, middle)
    return float(math.sqrt(low * high) ** (groups / (groups + _PRIOR_GROUPS)))
