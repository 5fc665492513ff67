"""What the values of some samples are like: the evidence from which their scale is decided."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from convolt.backends.device import extremes
from convolt.graph import Array

BRIGHTEST_FRACTION = 8
"""Values above this are not pixels on the scale of 0–1, however they were filtered."""

_MOST_OUTLIERS = 0.1
"""The share of the non-zero values that may be brighter all the same."""
_BLOCK_IN_CACHE = 2**17
_WIDENING = 257
"""The factor by which programs save 8-bit pixels in 16 bits."""


class Levels(NamedTuple):
    """Those of two sets of samples can be joined, so a stream of files needs no more memory."""

    low: float = math.inf
    high: float = -math.inf
    dimmest: float = math.inf
    """The largest value of the dimmest sample that is not blank."""
    total: float = 0.0
    size: int = 0
    whole: bool = True
    widened: bool = True
    """All values are multiples of 257."""
    large: bool = False
    """They have no pixel's type, and too many are too large for pixels of 0–1."""
    stated: int = 0
    """The largest white that a file's header states."""
    at_high: int = 0
    """How many samples reach `high`."""

    @classmethod
    def of(cls, samples: Array) -> Levels:
        """Of an array (N, ...), in bounded memory. NaN and infinity are refused."""
        levels, large, lit = cls(), 0, 0
        step = max(1, _BLOCK_IN_CACHE * len(samples) // max(1, samples.size))
        for start in range(0, len(samples) if samples.size else 0, step):
            block = samples[start : start + step]
            block = block.reshape(len(block), -1)
            if block.dtype.kind in "bf":
                with np.errstate(over="ignore"):
                    block = block.astype(np.float32, copy=False)
            peaks = block.max(axis=1).astype(np.float64)
            low, high = float(block.min()), float(peaks.max())
            if not math.isfinite(high - low):
                raise _not_finite(start + int(np.isfinite(block).all(axis=1).argmin()))
            if high > BRIGHTEST_FRACTION and block.dtype not in (np.uint8, np.uint16):
                large += int(np.count_nonzero(block > BRIGHTEST_FRACTION))
                lit += int(np.count_nonzero(block != 0))
            whole = levels.whole and (block.dtype.kind != "f" or (block == np.rint(block)).all())
            widened = levels.widened and whole and not high % _WIDENING
            widened = widened and not (high and (block % _WIDENING).any())
            dimmest = float(peaks.min(where=peaks > 0, initial=math.inf))
            # Only deep pictures are ever told apart by their mean, so for others a sample will do.
            sample = block[::16] if block.dtype == np.uint8 else block
            total = float(sample.mean(dtype=np.float64)) * block.size
            own = cls(low, high, dimmest, total, block.size, bool(whole), bool(widened))
            levels = levels.joined(own._replace(at_high=int((peaks == high).sum())))
        return levels._replace(large=large > _MOST_OUTLIERS * lit)

    @property
    def mean(self) -> float:
        return self.total / max(1, self.size)

    def joined(self, other: Levels) -> Levels:
        return Levels(
            min(self.low, other.low),
            max(self.high, other.high),
            min(self.dimmest, other.dimmest),
            self.total + other.total,
            self.size + other.size,
            self.whole and other.whole,
            self.widened and other.widened,
            self.large or other.large,
            max(self.stated, other.stated),
            self.at_high * (self.high >= other.high) + other.at_high * (other.high >= self.high),
        )


def largest_finite(samples: Array) -> float:
    """The largest value of a C-contiguous array, as quickly as NaN and infinity can be refused."""
    flat, high = samples.reshape(-1), -math.inf
    for start in range(0, len(flat), _BLOCK_IN_CACHE):
        block = flat[start : start + _BLOCK_IN_CACHE]
        least, most = extremes(block)
        if not math.isfinite(most - least):
            raise _not_finite((start + int(np.isfinite(block).argmin())) // samples[0].size)
        high = max(high, most)
    return high


def _not_finite(sample: int) -> ValueError:
    return ValueError(f"sample {sample} of x holds NaN, or a value infinite in float32")
