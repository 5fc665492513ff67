"""The scores of each epoch of a `fit`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from convolt.training.tables import Table, Tabular


@dataclass(repr=False)
class History(Tabular):
    """Holds "loss", "accuracy", "validation_loss" and "validation_accuracy", where they apply.

    `history["loss"]` has one number an epoch. Training scores are means over the epoch's steps.
    """

    epochs: list[dict[str, float]] = field(default_factory=list)

    def keys(self) -> list[str]:
        return list(self.epochs[0]) if self.epochs else []

    def __contains__(self, name: str) -> bool:
        return name in self.keys()

    def __getitem__(self, name: str) -> list[float]:
        if name not in self:
            raise KeyError(f"the history has no {name!r}, only {', '.join(self.keys())}")
        return [scores[name] for scores in self.epochs]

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
