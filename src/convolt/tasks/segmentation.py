"""One class for each pixel."""

from __future__ import annotations

import colorsys
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from convolt import graph, nn
from convolt.errors import real_array
from convolt.graph import BATCH, Array, Shape, Value
from convolt.tasks.labels import Label, is_colour
from convolt.tasks.overlaps import Overlap, SegmentationEvaluation
from convolt.tasks.predictions import Prediction
from convolt.tasks.targets import BACKGROUND, MOST_CLASSES, UNLABELLED, Masks, mask_values
from convolt.tasks.task import Blocks, PixelTask, argmax

_STRAY = -1
_LARGEST_VALUE = 65535


@dataclass(frozen=True, eq=False)
class Segmented(Prediction):
    heading = "       area"

    places: Array
    """Each pixel's place among the classes."""
    areas: dict[Label, int]
    """Each class's number of pixels."""

    def as_dict(self) -> dict[str, Any]:
        shares = {label: area / self.places.size for label, area in self.areas.items()}
        size = dict(zip(("height", "width"), self.places.shape, strict=True))
        return super().as_dict() | size | {"areas": self.areas, "shares": shares}

    def cells(self) -> dict[str, object]:
        return {"pixels": self.places.size} | {f"area: {x}": n for x, n in self.areas.items()}

    def lines(self) -> list[tuple[str, Label]]:
        return [(f"{n / self.places.size:.2%}", label) for label, n in self.areas.items() if n]


@dataclass(frozen=True)
class Segmentation(PixelTask):
    """Masks hold each pixel's label if the labels are numbers, and else its place among them.

    Negative numbers mark unlabelled pixels, and so does 255 unless it is a class. Targets are
    `uint8` places, with 255 for those.
    """

    name = "segmentation"
    usual_loss = nn.PixelCrossEntropy()
    learns_from = Masks
    gives = Segmented
    has_rivals = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.names) < self.label_count:
            raise ValueError("Model: classes must name every channel of the output")

    @classmethod
    def suits(cls, loss: nn.Loss, shape: Shape) -> bool:
        return isinstance(loss, nn.PixelLoss) and loss.suits(shape) and shape[-1] <= MOST_CLASSES

    @property
    def label_count(self) -> int:
        return self.shape[-1]

    @cached_property
    def values(self) -> Array:
        """What a mask holds for each class."""
        values = mask_values(self.names)
        return np.array(values, np.min_scalar_type(max(values)))

    @cached_property
    def colours(self) -> Array:
        """A row of RGB for each place. Labels that name a colour have it, and no label is white."""
        table = np.full((256, 3), 255, np.uint8)
        for place, label in enumerate(self.names):
            hue, value = (place - 1) * 0.382 % 1, 255 - place // 8 % 3 * 60
            table[place] = colorsys.hsv_to_rgb(hue, 0.85, value * (label not in (0, BACKGROUND)))
            if is_colour(label):
                table[place] = list(bytes.fromhex(str(label)[1:]))
        return table

    def settled(self, y: ArrayLike) -> Self:
        """Values are places, or else there is one for each class, as 0 and 255 are for two."""
        if self.labels and (self.label_count > 2 or UNLABELLED in self.values):
            return self
        found = {int(x) for mask in self._masks(y) for x in np.unique(mask) if x >= 0}
        if self.labels:
            self._require_foreground(found)
            return self
        count, labelled = self.label_count, found - {UNLABELLED}
        if labelled <= set(range(count)) and (count, found) != (2, {0, UNLABELLED}):
            return replace(self, labels=tuple(range(count)))
        for values in (labelled, found):
            if len(values) == count:
                return replace(self, labels=tuple(sorted(values)))
        raise ValueError(
            f"the model has {count} classes, so masks must hold 0 to {count - 1}, or {count} other "
            f"values; these hold {len(found):,}: {reprlib.repr(sorted(found))}"
        )

    def encode(self, y: ArrayLike) -> Array:
        masks = self._masks(y)
        table = np.empty(masks.shape, np.uint8)
        for row, mask in enumerate(masks):
            table[row] = self._places(mask, row)
        return table

    def strata(self, targets: Array) -> Array:
        """Each mask's rarest class."""
        present = (
            np.array([np.bincount(x.ravel(), minlength=256)[:UNLABELLED] for x in targets]) > 0
        )
        return np.asarray(np.where(present, present.sum(axis=0), np.inf).argmin(axis=1))

    def tallies(self, outputs: Value, targets: Value) -> dict[str, Value]:
        flat, places = (BATCH, 1, targets.size), graph.constant(np.c_[: self.label_count])
        truth = graph.reshape(graph.cast(targets, "float32"), flat)
        true = graph.equal(truth, places)
        said = graph.equal(graph.reshape(argmax(outputs), flat), places) * (truth < UNLABELLED)
        return {"both": graph.reduce_sum(true * said, 2), "sum": graph.reduce_sum(true + said, 2)}

    def scores(self, means: Mapping[str, Any]) -> dict[str, float]:
        both, total = np.atleast_1d(means["both"], means["sum"])
        seen = total > both
        return {"mean_iou": float(np.mean(both[seen] / (total - both)[seen])) if seen.any() else 0}

    def answers(self, outputs: Value) -> Value:
        return nn.softmax(outputs)

    def probabilities(self, outputs: Array) -> Array:
        planes = np.moveaxis(outputs, -1, 0).copy()  # NumPy is slow along a short last axis.
        powers = np.exp(planes - planes.max(axis=0))
        return np.asarray(np.moveaxis(powers / powers.sum(axis=0), 0, -1))

    def decode(self, outputs: Array) -> Array:
        return np.asarray(self.values[outputs.argmax(axis=-1)])

    def prediction_of(self, path: str, size: Shape, blocks: Blocks) -> Segmented:
        places, areas = np.empty(size, np.uint8), np.zeros(self.label_count, np.int64)
        for where, outputs in blocks:
            places[where] = own = outputs.argmax(axis=-1)
            areas += np.bincount(own.ravel(), minlength=len(areas))
        return Segmented(path, None, places, dict(zip(self.names, areas.tolist(), strict=True)))

    def image(self, prediction: Any) -> Image.Image:
        """In the form of the training masks. Small numbers get a palette, so that they show."""
        if any(map(is_colour, self.names)):
            image = Image.fromarray(prediction.places)
            image.putpalette(self.colours.tobytes())
            return image.convert("RGB")
        image = Image.fromarray(self.values[prediction.places])
        if self.values.max() < min(max(64, 8 * self.label_count), UNLABELLED):
            palette = np.zeros_like(self.colours)
            palette[self.values] = self.colours[: self.label_count]
            image.putpalette(palette.tobytes())
        return image

    def evaluation(
        self, loss: float, answers: Array, targets: Array, groups: Array | None
    ) -> SegmentationEvaluation:
        overlaps = [Overlap(truth.shape, self.label_count) for truth in targets]
        for overlap, probabilities, truth in zip(overlaps, answers, targets, strict=True):
            overlap.add(np.s_[:, :], probabilities, truth)
        found = SegmentationEvaluation.of(overlaps, self.names, self.colours)
        return replace(found, loss=loss, groups=groups)

    def evaluation_of(self, pictures: Iterable[tuple[Array, Blocks]]) -> SegmentationEvaluation:
        found: set[int] = set()

        def overlap(row: int, mask: Array, blocks: Blocks) -> Overlap:
            counted = Overlap(mask.shape, self.label_count)
            for where, outputs in blocks:
                counted.add(where, self.probabilities(outputs), self._places(mask[where], row))
            found.update(x for x in (*self.values[:2].tolist(), UNLABELLED) if x in mask)
            return counted

        overlaps = (overlap(row, *pair) for row, pair in enumerate(pictures))
        evaluation = SegmentationEvaluation.of(overlaps, self.names, self.colours)
        self._require_foreground(found)
        return evaluation

    def _masks(self, y: ArrayLike) -> Array:
        masks = real_array("y", y)
        if masks.shape[1:] not in (self.shape[:2], (*self.shape[:2], 1)):
            raise ValueError(
                f"the masks have shape {masks.shape}, but the model gives a class to "
                f"{self.shape[0]}×{self.shape[1]} pixels, each of which needs one number"
            )
        return masks.reshape(len(masks), *self.shape[:2])

    @cached_property
    def _lookup(self) -> Array:
        """The place of each value from -1 up."""
        table = np.full(_LARGEST_VALUE + 3, _STRAY, np.int16)
        table[[0, UNLABELLED + 1]] = UNLABELLED
        table[self.values.astype(int) + 1] = range(self.label_count)
        return table

    def _places(self, mask: Array, row: int) -> Array:
        if mask.dtype.kind == "f" and not (mask % 1 == 0).all():
            raise ValueError(f"mask {row} holds fractions: resize masks by the nearest pixel")
        places = self._lookup.take(mask.astype(np.intp) + 1, mode="clip")
        if places.min() == _STRAY:
            raise ValueError(
                f"mask {row} holds {mask[places == _STRAY][0]}, which is not among the values of "
                f"the model's classes: {reprlib.repr(self.values.tolist())}"
            )
        return places

    def _require_foreground(self, found: set[int]) -> None:
        """Masks of 0 and 255 would otherwise pass for those of one class, with gaps."""
        if self.values.tolist() == [0, 1] and found == {0, UNLABELLED}:
            raise ValueError(
                "the masks hold 0 and 255, and the model's classes 0 and 1: pass y > 0"
            )
