"""Counter-based random numbers: a hash of a key and a position, so every backend agrees."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convolt.graph.leaves import constant
from convolt.graph.pointwise import cast
from convolt.graph.shapes import reshape
from convolt.graph.value import Value

_GOLDEN = 0x9E3779B9


def _scramble(bits: Value) -> Value:
    # The shifts and multipliers are those of Chris Wellons's "lowbias32" integer hash.
    bits = (bits ^ (bits >> 16)) * 0x7FEB352D
    bits = (bits ^ (bits >> 15)) * 0x846CA68B
    return bits ^ (bits >> 16)


def fold_in(key: Value, number: Value | int) -> Value:
    """A new int32 key, unrelated to the keys made with other numbers."""
    return _scramble(_scramble(key + _GOLDEN) ^ number)


def uniform(key: Value, shape: Sequence[int] = ()) -> Value:
    """Numbers in [0, 1) of shape `(*key.shape, *shape)`. Give each sample a key of its own."""
    bits = reshape(_scramble(key), (*key.shape, *[1] * len(shape)))
    for axis, size in enumerate(shape):
        inner = shape[axis + 1 :]
        steps = np.arange(size) * (math.prod(inner) * _GOLDEN % 2**32)
        bits = bits + constant(steps.reshape(size, *[1] * len(inner)), "int32")
    return cast(_scramble(bits) >> 8, "float32") * 2.0**-24
