"""The kinds of target that a data set can give its pictures. `evidence.py` tells them apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from convolt.errors import choice
from convolt.findings import Finding, ignored, some
from convolt.graph import Array
from convolt.tasks import labels
from convolt.tasks.labels import UNKNOWN, Label

COLUMN_PREFIX = "label: "
"""Marks each of several columns of targets in a table that Convolt writes."""
BACKGROUND = "background"
UNLABELLED = MOST_CLASSES = 255
"""A mask has a byte for each pixel, whose last value marks those of no known class."""
_MOST_BANDS, _FEWEST_IN_A_BAND = 4, 50


class Matched(NamedTuple):
    """Targets in terms of a model's classes."""

    targets: Targets
    strangers: Array
    """The rows that have no such terms."""
    findings: list[Finding]


@dataclass(frozen=True, eq=False)
class Targets:
    """A target for each picture. Each subclass is a kind."""

    task: ClassVar[str]
    """The name of the usual task for this kind."""
    meaning: ClassVar[str]
    """What the targets are, in a few words."""
    trainable: ClassVar[bool] = True
    per_pixel: ClassVar[bool] = False

    values: Array = field(repr=False)
    names: Sequence[Label] = ()
    """What the columns of `values`, or the numbers in it, stand for."""

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    @property
    def classes(self) -> list[Label]:
        """The names of the classes, labels or columns."""
        return list(self.names)

    @property
    def y(self) -> Array:
        """The targets as `Model.fit` takes them."""
        return self.values

    @property
    def strata(self) -> Array | None:
        """A number for each picture. A split keeps the numbers' shares."""
        return None

    @property
    def counts(self) -> Array:
        """The number of pictures of each of `names`, once they are matched."""
        return np.full(len(self.names), len(self))

    @property
    def captions(self) -> list[str]:
        """A few words for each picture."""
        return [""] * len(self)

    def tally(self, classes: Sequence[Label]) -> dict[str, str]:
        """The rows of a table that sums these targets up."""
        counts = self.matched(classes).targets.counts
        return {str(name): f"{count:,}" for name, count in zip(classes, counts, strict=True)}

    def matched(self, classes: Sequence[Label]) -> Matched:
        raise NotImplementedError

    def columns(self) -> dict[str, list[object]]:
        """The targets as columns of a table."""
        pairs = zip(self.names, self.values.T.tolist(), strict=True)
        return {f"{COLUMN_PREFIX}{name}": column for name, column in pairs}

    def require_enough(self, location: str) -> None:
        """Raise ValueError if there is nothing to learn from these targets."""
        if (self.values == self.values[0]).all():
            raise ValueError(f"all the pictures of {location} have the same {some(self.names)}")


class Labels(Targets):
    """`values` has one label a picture: text, a number, or a place in `names`."""

    task, meaning = "classification", "one label each"

    @property
    def classes(self) -> list[Label]:
        return labels.classes_of(self.values, self.names)

    @property
    def y(self) -> Array:
        return np.array(self.names)[self.values] if self.names else self.values

    @property
    def strata(self) -> Array:
        return np.unique(self.values, return_inverse=True)[1]

    @property
    def counts(self) -> Array:
        return np.bincount(self.values[self.values != UNKNOWN], minlength=len(self.names))

    @property
    def captions(self) -> list[str]:
        return list(map(str, self.y))

    def matched(self, classes: Sequence[Label]) -> Matched:
        places, findings = labels.match(self.values, self.names, classes)
        return Matched(Labels(places, classes), np.flatnonzero(places == UNKNOWN), findings)

    def columns(self) -> dict[str, list[object]]:
        return {"label": self.y.tolist()}

    def require_enough(self, location: str) -> None:
        if len(self.classes) < 2:
            raise ValueError(
                f"training needs two classes or more, and {location} has only "
                f"{self.classes[0]!r}: put each class's pictures in a folder of its own"
            )


class Tags(Targets):
    """`values` has a 0 or 1 for each picture and name."""

    task, meaning = "multilabel", "any number of labels each"

    @property
    def strata(self) -> Array:
        """Each picture's rarest label, so that rare labels reach both sides of a split."""
        order = np.argsort(self.counts, kind="stable")
        rarest = order[self.values[:, order].argmax(axis=1)]
        return np.where(self.values.any(axis=1), rarest, len(order))

    @property
    def counts(self) -> Array:
        counts: Array = self.values.sum(axis=0, dtype=np.int64)
        return counts

    @property
    def captions(self) -> list[str]:
        return [", ".join(np.array(self.names, str)[row > 0]) for row in self.values]

    def matched(self, classes: Sequence[Label]) -> Matched:
        places, findings = _places(self.names, classes)
        values = np.zeros((len(self), len(classes)), np.uint8)
        for column, place in enumerate(places):
            if place != UNKNOWN:
                values[:, place] |= self.values[:, column]
        unknown = np.array(self.names, str)[places == UNKNOWN].tolist()
        strangers = np.arange(len(self) if len(unknown) == len(places) else 0)
        findings += ignored("Labels that were not trained on", unknown)
        return Matched(Tags(values, classes), strangers, findings)


class Measurements(Targets):
    """`values` has a number for each picture and name."""

    task, meaning = "regression", "measurements"

    @property
    def strata(self) -> Array:
        """Bands of the first column that are equally full, so that a split spans its range."""
        column, bands = self.values[:, 0], min(_MOST_BANDS, len(self) // _FEWEST_IN_A_BAND)
        edges = np.quantile(column, np.linspace(0, 1, max(bands, 1) + 1)[1:-1])
        return np.unique(np.searchsorted(edges, column), return_inverse=True)[1]

    @property
    def captions(self) -> list[str]:
        return [", ".join(f"{value:g}" for value in row) for row in self.values]

    def tally(self, classes: Sequence[Label]) -> dict[str, str]:
        ends = zip(self.names, self.values.min(axis=0), self.values.max(axis=0), strict=True)
        return {str(name): f"{low:g} to {high:g}" for name, low, high in ends}

    def matched(self, classes: Sequence[Label]) -> Matched:
        places, findings = _places(classes, self.names)
        if UNKNOWN in places:
            nameless = _are_numbered(classes) or _are_numbered(self.names)
            if len(classes) != len(self.names) or (len(classes) > 1 and not nameless):
                raise ValueError(
                    f"the model predicts {some(classes)}, and the data has {some(self.names)}: "
                    "name the columns with --label"
                )
            places = np.arange(len(classes))
            pairs = [f"{a} = {b}" for a, b in zip(self.names, classes, strict=True)]
            findings = [Finding("classes", "Columns taken as the model's, in order", pairs)]
        return Matched(Measurements(self.values[:, places], classes), np.arange(0), findings)


class Annotations(Targets):
    """`values` has the path of each picture's annotation, or "" if it has none."""

    trainable = False
    heading: ClassVar[str]

    def tally(self, classes: Sequence[Label]) -> dict[str, str]:
        return {self.meaning: f"{np.count_nonzero(self.values != ''):,}"}

    def columns(self) -> dict[str, list[object]]:
        return {self.heading: self.values.tolist()}


class Masks(Annotations):
    """A mask is a file, a folder with a file for each object, or a row of an array."""

    task, meaning, heading = "segmentation", "masks", "mask"
    trainable = per_pixel = True


class Outlines(Annotations):
    task, meaning, heading = "segmentation", "polygons", "polygons"


class Boxes(Annotations):
    task, meaning, heading = "detection", "boxes", "boxes"


_KINDS = {kind.task: kind for kind in (Labels, Tags, Measurements, Masks, Boxes)}


def kind_of(task: str) -> type[Targets]:
    """The kind of target that the task of this name learns from."""
    return _KINDS[choice("the task", task, _KINDS)]


def mask_values(classes: Sequence[Label]) -> list[int]:
    """What stands for each class in a mask: itself if they are all numbers, or else its place."""
    numbers = [int(x) for x in classes if isinstance(x, int) and 0 <= x < 2**16]
    return numbers if len(numbers) == len(classes) else list(range(len(classes)))


def _places(names: Sequence[Label], among: Sequence[Label]) -> tuple[Array, list[Finding]]:
    return labels.match(np.array(names), (), among)


def _are_numbered(names: Sequence[Label]) -> bool:
    return all(str(name).isdecimal() for name in names)
