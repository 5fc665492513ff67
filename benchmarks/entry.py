"""What runs inside a contestant's process: one library, on one network."""

from __future__ import annotations

import math
import pkgutil
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from benchmarks.cases import Array, Case
from benchmarks.peers import PEERS, Library, Settings

_DATA_BYTES = 64 << 20
_GPU_DATA_BYTES = 512 << 20


def timed(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class Entry:
    """Its measurements give seconds, and the steps that were done in them."""

    def __init__(self, peer: str, case: Case, settings: Settings) -> None:
        self.peer, self.case = PEERS[peer], case
        self.settings = replace(settings, precision=self.peer.precision or settings.precision)

    @cached_property
    def _kind(self) -> type[Library]:
        return pkgutil.resolve_name(f"benchmarks.peers.{self.peer.library}")

    @cached_property
    def _library(self) -> Library:
        return self._kind(self.case, self.settings, self.peer.variant)

    @cached_property
    def _data(self) -> tuple[Array, Array]:
        budget = _GPU_DATA_BYTES if self.settings.device == "gpu" else _DATA_BYTES
        batches = max(1, budget // (4 * self.case.batch * math.prod(self.case.input_shape)))
        return self.case.data(batches * self.case.batch, self.settings.pixels)

    @cached_property
    def _predict(self) -> Callable[[], Array]:
        return self._library.predictor(self.case.data(self.case.batch, self.settings.pixels)[0])

    def training(self, steps: int) -> tuple[float, int]:
        """One `fit` of about this many steps, over several epochs if the data is too short."""
        x, y = self._data
        epochs = math.ceil(steps * self.case.batch / len(x))
        rows = steps // epochs * self.case.batch
        seconds = timed(lambda: self._library.fit(x[:rows], y[:rows], epochs))
        return seconds, steps // epochs * epochs

    def inference(self, steps: int) -> tuple[float, int]:
        return sum(timed(self._predict) for _ in range(steps)), steps

    def first_fit(self, x: Array, y: Array, epochs: int) -> float:
        """Seconds from a new network to the end of its first `fit`. Imports are left out."""
        library = self._kind
        return timed(lambda: library(self.case, self.settings, self.peer.variant).fit(x, y, epochs))

    def multiply_add_peak(self) -> float:
        """Of one core, in GFLOP/s, with the instructions that this process is held to."""
        from convolt.backends.cpu.peak import multiply_add_peak
        from convolt.backends.cpu.target import default_target

        return multiply_add_peak(default_target()) / 1e9

    def peak_bytes(self) -> int:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
