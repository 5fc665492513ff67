"""What a model remembers of the pictures that it learned from."""

from __future__ import annotations

import numpy as np

from convolt.data.sketches import digests
from convolt.graph import Array


class Fingerprints:
    """Eight bytes for each picture, by which it is recognised but cannot be rebuilt."""

    def __init__(self, array: Array) -> None:
        """Takes what `array` gave, perhaps from a file that cannot be trusted."""
        if array.dtype != np.uint8 or array.shape[1:] != (8,):
            raise ValueError(f"fingerprints are rows of 8 bytes, not {array.dtype} {array.shape}")
        self._codes = np.unique(np.ascontiguousarray(array).view("<u8"))

    @classmethod
    def of(cls, pictures: Array) -> Fingerprints:
        return cls(digests(pictures).view(np.uint8).reshape(-1, 8))

    @property
    def array(self) -> Array:
        """Bytes of shape (count, 8), in an order that says nothing of the pictures'."""
        return self._codes.view(np.uint8).reshape(-1, 8)

    def __len__(self) -> int:
        return len(self._codes)

    def __or__(self, other: Fingerprints) -> Fingerprints:
        return Fingerprints(np.concatenate([self.array, other.array]))

    def contains(self, pictures: Array) -> Array:
        """For each picture, whether it is one of those remembered."""
        return np.isin(digests(pictures), self._codes)
