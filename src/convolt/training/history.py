"""The scores of each epoch of a `fit`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import overload

from convolt.display.tables import Table, Tabular


@dataclass(repr=False)
class History(Tabular):
    """Holds "loss", "accuracy", "validation_loss" and "validation_accuracy", where they apply.

    `history["loss"]` has one number an epoch, and `history[-1]` the last epoch's scores. Training
    scores are means over the epoch's steps.
    """

    epochs: list[dict[str, float]] = field(default_factory=list)

    def keys(self) -> list[str]:
        return list(self.epochs[0]) if self.epochs else []

    def __contains__(self, name: str) -> bool:
        return name in self.keys()

    @overload
    def __getitem__(self, key: str) -> list[float]: ...
    @overload
    def __getitem__(self, key: int) -> dict[str, float]: ...
    def __getitem__(self, key: str | int) -> list[float] | dict[str, float]:
        if not isinstance(key, str):
            return self.epochs[key]
        if key not in self:
            raise KeyError(f"the history has no {key!r}, only {', '.join(self.keys())}")
        return [scores[key] for scores in self.epochs]

    def __iter__(self) -> Iterator[dict[str, float]]:
        return iter(self.epochs)

    def __len__(self) -> int:
        return len(self.epochs)

    def table(self) -> Table:
        rows = [
            [str(number), *(f"{score:.4f}" for score in scores.values())]
            for number, scores in enumerate(self.epochs, 1)
        ]
        return Table.of([["epoch", *self.keys()], *rows])
