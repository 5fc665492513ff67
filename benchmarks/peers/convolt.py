"""Convolt itself, through the calls that users make."""

from __future__ import annotations

from collections.abc import Callable

from benchmarks.cases import Array, Case
from benchmarks.peers import ADAMW_RATE, SGD_RATE, Library, Settings
from convolt import SGD, AdamW


class Convolt(Library):
    def __init__(self, case: Case, settings: Settings, variant: str) -> None:
        super().__init__(case, settings, variant)
        self.model = case.model(
            device=settings.device, threads=settings.threads, precision=settings.precision
        )

    def fit(self, x: Array, y: Array, epochs: int) -> None:
        optimizer = SGD(SGD_RATE) if self.settings.plain_sgd else AdamW(ADAMW_RATE)
        batch = self.case.batch
        self.model.fit(x, y, epochs=epochs, batch_size=batch, optimizer=optimizer, progress=False)

    def predictor(self, x: Array) -> Callable[[], Array]:
        return lambda: self.model(x)
