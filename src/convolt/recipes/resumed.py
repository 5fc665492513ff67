"""The choices in a checkpoint. Another machine or release might choose otherwise from the data."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convolt.archive import open_archive
from convolt.data import Augmentation
from convolt.recipes.options import Options
from convolt.training.parallel import world


@dataclass(frozen=True)
class Resumed:
    layers: list[str]
    epochs: int
    batch_size: int
    augment: Augmentation
    is_whole: bool
    """False if the network is trained to join a head on frozen features."""

    @classmethod
    def of(cls, checkpoint: Path | None) -> Resumed | None:
        found = None
        if checkpoint and world().first and checkpoint.exists():
            with open_archive(checkpoint, "checkpoint") as archive:
                saved = archive.description["settings"]
                augment = _parsed(saved.get("augment", ""))
                found = cls(
                    saved["layers"], saved["epochs"], saved["batch size"], augment, "lr" in saved
                )
        return world().broadcast(found) if checkpoint else None

    def continued(self, options: Options) -> Options:
        """With these choices, wherever the user has made none."""
        return replace(
            options,
            epochs=options.epochs or self.epochs,
            batch_size=options.batch_size or self.batch_size,
            augment=self.augment if options.augment is True else options.augment,
        )


def _parsed(text: str) -> Augmentation:
    """From its `str`, which is exact for whatever a recipe chooses."""
    settings: dict[str, Any] = {"turn": "quarter turns" in text}
    if flip := re.search(r"flip (\w+)", text):
        settings["flip"] = flip[1] == "horizontal" or flip[1]
    for name, number, percent in re.findall(r"(\w+) ±?([\d.]+)(%?)", text):
        settings[name] = float(number) / (100 if percent else 1)
    return Augmentation(**settings)
