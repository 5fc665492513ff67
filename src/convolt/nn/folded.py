"""Convolutions whose batch norm an exporter has folded into the kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from convolt.graph import Array, Value
from convolt.nn.layers import Conv
from convolt.nn.tracing import Scope

_USUAL_SIZE = 0.15
_SMALLEST_SHARE = 0.01


@dataclass(frozen=True)
class ScaledConv(Conv):
    """A `Conv` with a fixed `gain` for each filter, which stands where the batch norm stood."""

    def finish(self, product: Value, scope: Scope) -> Value:
        return super().finish(product * scope.statistic("gain", (self.filters,), 1.0), scope)


def unfolded(kernel: Array) -> dict[str, Array]:
    """A kernel as one whose filters are all of the usual size, and their gains.

    Folding leaves filters hundreds of times larger than others, and Adam would move them all by the
    same steps. The gains are powers of two, so that no weight is rounded.
    """
    sizes = np.sqrt(np.square(kernel, dtype=float).mean(axis=(0, 1, 2)))
    sizes = np.maximum(sizes, _SMALLEST_SHARE * sizes.mean() or _USUAL_SIZE)
    gain = np.exp2(np.round(np.log2(sizes / _USUAL_SIZE))).astype(np.float32)
    return {"kernel": kernel / gain, "gain": gain}
