"""How predicted masks overlap the true ones. Only counts are kept, and a few small pictures."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from convolt.graph import Array, Shape
from convolt.tasks import intervals
from convolt.tasks.evaluation import Evaluation, class_table, title_of, with_classes
from convolt.tasks.exhibits import Comparison, Confusion, Exhibit, Ratings
from convolt.tasks.intervals import Score
from convolt.tasks.labels import Label
from convolt.tasks.targets import UNLABELLED

_WORST, _SHOWN_SIDE = 8, 512


class Example(NamedTuple):
    """A picture's two masks, shrunk. The worst sort first."""

    score: float
    row: int
    truth: Array
    predicted: Array


class Overlap:
    """The counts of one picture, which come a block at a time."""

    def __init__(self, size: Shape, classes: int) -> None:
        self.confusion, self.loss = np.zeros((classes, classes), np.int64), 0.0
        self._truth, self._predicted = np.empty((2, *size), np.uint8)

    def add(self, where: tuple[slice, slice], probabilities: Array, truth: Array) -> None:
        said, labelled = probabilities.argmax(axis=-1), truth != UNLABELLED
        self._truth[where], self._predicted[where] = truth, said
        true, count = truth[labelled].astype(np.intp), len(self.confusion)
        pairs = np.bincount(true * count + said[labelled], minlength=count**2)
        self.confusion += pairs.reshape(count, count)
        own = probabilities.reshape(-1, count)[np.flatnonzero(labelled), true]
        self.loss -= float(np.log(own.clip(1e-30)).sum(dtype=np.float64))

    @property
    def counts(self) -> Array:
        """For each class, the pixels that are predicted, that are true, and that are both."""
        return np.array([self.confusion.sum(0), self.confusion.sum(1), self.confusion.diagonal()])

    def example(self, row: int) -> Example:
        said, true, both = self.counts[:, self.counts.any(axis=0)]
        score = float(np.mean(both / (said + true - both))) if len(both) else 1.0
        step = -(-max(self._truth.shape) // _SHOWN_SIDE)
        return Example(
            score, row, *(x[::step, ::step].copy() for x in (self._truth, self._predicted))
        )


@dataclass(frozen=True, eq=False, repr=False)
class SegmentationEvaluation(Evaluation):
    """`answers`, `truth` and `both` count each class's labelled pixels, in a row for each picture.

    Scores are taken over all pixels together, and means over the classes that are true or
    predicted anywhere.
    """

    both: Array
    confusion: Array
    """Pixels, with a row for each true class and a column for each predicted one."""
    classes: Array
    colours: Array
    worst: Sequence[Example]

    @classmethod
    def of(cls, overlaps: Iterable[Overlap], classes: Sequence[Label], colours: Array) -> Self:
        counts, worst, loss = [], list[Example](), 0.0
        confusion = np.zeros((len(classes),) * 2, np.int64)
        for row, overlap in enumerate(overlaps):
            counts.append(overlap.counts)
            confusion, loss = confusion + overlap.confusion, loss + overlap.loss
            worst = heapq.nsmallest(_WORST, [*worst, overlap.example(row)])
        if not confusion.any():
            raise ValueError("no pixel of the masks is labelled")
        said, true, both = np.swapaxes(counts, 0, 1)
        names = np.array(classes)
        return cls(loss / confusion.sum(), said, true, None, both, confusion, names, colours, worst)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The evaluation of all their pictures, one part after another."""
        starts = np.cumsum([0, *(part.count for part in parts)]).tolist()
        worst = (
            x._replace(row=x.row + start)
            for part, start in zip(parts, starts, strict=False)
            for x in part.worst
        )
        tables: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("answers", "truth", "both")
        }
        return replace(
            parts[0],
            **tables,
            loss=float(np.average([x.loss for x in parts], weights=[x.truth.sum() for x in parts])),
            groups=None,
            confusion=np.sum([part.confusion for part in parts], axis=0),
            worst=heapq.nsmallest(_WORST, worst),
        )

    @cached_property
    def scores(self) -> dict[str, Score]:
        seen, commonest = self._seen, self.confusion.sum(axis=1).max() / self.confusion.sum()
        fixed = {"iou": commonest, "dice": 2 * commonest / (1 + commonest)}
        return {
            f"mean_{name}": self._score(name, seen)._replace(baseline=float(alone / seen.sum()))
            for name, alone in fixed.items()
        }

    @cached_property
    def by_class(self) -> dict[str, list[Score]]:
        """Each is 0 where there is nothing to divide by."""
        places = range(len(self.classes))
        return {name: [self._score(name, [x]) for x in places] for name in self._wholes}

    @property
    def mean_iou(self) -> float:
        return self.scores["mean_iou"].value

    @property
    def mean_dice(self) -> float:
        return self.scores["mean_dice"].value

    @property
    def iou(self) -> Array:
        return np.array([score.value for score in self.by_class["iou"]])

    @property
    def dice(self) -> Array:
        return np.array([score.value for score in self.by_class["dice"]])

    @property
    def accuracy(self) -> float:
        """The share of right pixels. It is no score: a model that finds nothing may get 99%."""
        return float(self.both.sum() / self.truth.sum())

    @property
    def support(self) -> Array:
        """How many pictures show each class."""
        return np.asarray(np.count_nonzero(self.truth, axis=0))

    def as_dict(self) -> dict[str, Any]:
        found = with_classes(super().as_dict(), self.classes, self.support, self.by_class)
        return found | {"confusion": self.confusion.tolist()}

    def details(self) -> list[list[str]]:
        rows = self._ratings(np.flatnonzero(self._seen))
        return class_table(self.by_class, rows)

    def exhibits(self) -> Iterator[Exhibit]:
        yield Confusion(self.classes.tolist(), self.confusion, of_pixels=True)
        text = (
            "Weakest first. IoU is the share of a class's true or predicted pixels that are both."
        )
        order = np.argsort(self.iou, kind="stable")
        rows = self._ratings(order[self._seen[order]])
        yield Ratings("Classes", text, list(map(title_of, self.by_class)), rows)
        examples = [(x.row, f"mean IoU {x.score:.1%}", x.truth, x.predicted) for x in self.worst]
        shown = np.unique(
            np.concatenate([[*np.unique(x.truth), *np.unique(x.predicted)] for x in self.worst])
        )
        names = dict(enumerate(self.classes.tolist())) | {UNLABELLED: "unlabelled"}
        text = "Each picture is followed by its true mask and by the predicted one."
        legend = {place: names[place] for place in shown.tolist()}
        yield Comparison("Worst pictures", text, examples, self.colours, legend)

    @property
    def _seen(self) -> Array:
        return np.asarray(self._wholes["iou"].any(axis=0))

    @cached_property
    def _wholes(self) -> dict[str, Array]:
        """What `both` is divided by, for each score."""
        said, true = self.answers, self.truth
        return {
            "iou": said + true - self.both,
            "dice": (said + true) / 2,
            "precision": said,
            "recall": true,
        }

    def _score(self, name: str, classes: Array | list[int]) -> Score:
        """The mean over these classes. Only pictures that bear on it tell how it varies."""
        rows = self._wholes[name][:, classes].any(axis=1)
        parts, wholes = (x[rows][:, classes] for x in (self.both, self._wholes[name]))
        values, influences = intervals.ratios(parts, wholes)
        groups = None if self.groups is None else self.groups[rows]
        return intervals.around(float(values.mean()), influences.mean(axis=1), groups, 0, 1)

    def _ratings(self, places: Array) -> list[tuple[object, list[Score], int]]:
        scores = self.by_class.values()
        return [(self.classes[x], [one[x] for one in scores], self.support[x]) for x in places]
