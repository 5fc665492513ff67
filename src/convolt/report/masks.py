"""Predicted masks as files, and laid over their pictures."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from convolt.data.memory import blocks
from convolt.storage import replacing

if TYPE_CHECKING:
    from convolt.graph import Array
    from convolt.tasks.task import PixelTask

_OPACITY = 0.45


class MaskWriter:
    """Masks have their pictures' names and subfolders. No file is ever replaced."""

    def __init__(self, folder: Path, files: Sequence[str], task: PixelTask, overlays: bool) -> None:
        self.task, self.overlays = task, overlays
        paths = {file: Path(os.path.abspath(file)) for file in files}  # noqa: PTH100  (links stay)
        root = os.path.commonpath([path.parent for path in paths.values()])
        stems = Counter(_folded(path.with_suffix("")) for path in set(paths.values()))
        self._masks = {}
        for file, path in paths.items():
            name = path.name if stems[_folded(path.with_suffix(""))] > 1 else path.stem
            self._masks[file] = folder / path.parent.relative_to(root) / f"{name}.png"
        targets = [x for file in dict.fromkeys(map(str, files)) for x in self._targets(file)]
        taken = Counter(map(_folded, targets))
        for target in targets:
            if target.exists() or taken[_folded(target)] > 1:
                raise FileExistsError(f"{target} would be replaced: choose an empty folder for -o")
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, prediction: Any, picture: Array) -> None:
        mask, *overlay = self._targets(prediction.path)
        mask.parent.mkdir(parents=True, exist_ok=True)
        with replacing(mask, durable=False) as partial:
            self.task.image(prediction).save(partial, "png")
        for path in overlay:
            image = overlaid(picture, prediction.places, self.task.colours)
            with replacing(path, durable=False) as partial:
                image.save(partial, "png", compress_level=1)

    def _targets(self, file: str) -> list[Path]:
        mask = self._masks[file]
        return [mask, mask.with_suffix(".overlay.png")][: 1 + self.overlays]


def overlaid(picture: Array, places: Array, colours: Array) -> Image.Image:
    """Each class tints the picture, unless it is black. Deep pixels are stretched."""
    low, high = (
        (0, 255) if picture.dtype == np.uint8 else (float(picture.min()), float(picture.max()))
    )
    opacities = np.where(colours.any(axis=1, keepdims=True), np.float32(_OPACITY), np.float32(0))
    image = Image.new("RGB", places.shape[::-1])
    for rows in blocks(picture):
        own = picture[rows] if picture.shape[2] == 3 else picture[rows].mean(axis=2, keepdims=True)
        own, band = (own - np.float32(low)) * np.float32(255 / (high - low or 1)), places[rows]
        tinted = own + (colours[band] - own) * opacities[band]
        image.paste(Image.fromarray(np.rint(tinted).astype(np.uint8)), (0, rows.start))
    return image


def _folded(path: Path) -> str:
    return str(path).casefold()
