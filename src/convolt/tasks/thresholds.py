"""For two classes: where to draw the line, so as to miss few or to raise few false alarms."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from convolt import graph
from convolt.errors import choice, invalid, number, whole
from convolt.graph import BATCH, Array, Value
from convolt.nn.registry import Component
from convolt.tasks.labels import Label

_CLEARLY_RARER = 2 / 3


@dataclass(frozen=True)
class Threshold(Component):
    """The class at index `positive` is the answer wherever it has at least this probability."""

    positive: int
    probability: float

    def __post_init__(self) -> None:
        self.check(positive=partial(whole, minimum=0), probability=partial(number, at_least=0))
        if self.positive > 1:
            raise invalid("Threshold: positive", self.positive, "0 or 1")

    def decide(self, probabilities: Array) -> Array:
        found = probabilities[:, self.positive] >= self.probability
        return np.where(found, self.positive, 1 - self.positive)

    def graph(self, probabilities: Value) -> Value:
        """`decide`, for an exported model."""
        own = graph.narrow(probabilities, 1, self.positive, self.positive + 1)
        index = graph.where(own >= self.probability, self.positive, 1 - self.positive)
        return graph.cast(graph.reshape(index, (BATCH,)), "int32")


@dataclass(frozen=True)
class Aim:
    """What a user asks of the threshold."""

    recall: float | None = None
    """The share of the positive class to find."""
    false_alarms: float | None = None
    """The share of the other class that may be taken for positive."""
    positive: Label | None = None
    """By default 1 or True, or else the class that is clearly rarer."""

    def __post_init__(self) -> None:
        shares = {
            name: x for name in ("recall", "false_alarms") if (x := vars(self)[name]) is not None
        }
        for name, share in shares.items():
            number(name, share, above=0, below=1)
        if len(shares) > 1:
            raise ValueError("ask for a recall or for a false-alarm rate: each decides the other")
        if self.positive is not None and not shares:
            raise ValueError("a positive class needs a recall or a false-alarm rate to aim at")

    def __bool__(self) -> bool:
        return bool(self.recall or self.false_alarms)

    def positive_index(self, classes: Array, truth: Array, groups: Array | None) -> int:
        """Also refuses held-back labels that are too few to meet the aim."""
        if len(classes) != 2:
            raise ValueError(f"a recall or false-alarm rate is for two classes, not {len(classes)}")
        names, counts = list(map(str, classes)), np.bincount(truth, minlength=2)
        if self.positive is not None:
            index = names.index(choice("the positive class", str(self.positive), names))
        elif sorted(names) in (["0", "1"], ["False", "True"]):
            index = names.index(max(names))
        elif counts.min() < _CLEARLY_RARER * counts.max():
            index = int(counts.argmin())
        else:
            raise ValueError(
                f"say which class is to be found: --positive {names[0]!r} or --positive "
                f"{names[1]!r} (positive= in Python)"
            )
        judged = index if self.recall else 1 - index
        count = _group_count(truth == judged, groups)
        if count < (needed := math.ceil(1 / self._lost - 1 - 1e-9)):
            what = "pictures" if count == counts[judged] else "groups"
            raise ValueError(
                f"that rate needs {needed:,} held-back {what} of {names[judged]!r}, and there "
                f"are {count:,}: use --folds, a larger --validation, or a more modest rate"
            )
        return index

    def threshold(
        self, classes: Array, probabilities: Array, truth: Array, groups: Array | None = None
    ) -> Threshold:
        """The line at which the aim would still be met if one more group were lost whole.

        Any group is as likely to be the new one, so new samples then meet the aim on average.
        """
        index = self.positive_index(classes, truth, groups)
        judged = (truth == index) == bool(self.recall)
        own = np.sort(probabilities[judged, index])
        count = _group_count(judged, groups)
        lost = max(0, math.floor((self._lost * (count + 1) - 1) / count * len(own) + 1e-9))
        # Another batch size or runtime rounds otherwise, which must not tip the deciding sample.
        line = own[lost] * (1 - 1e-5) if self.recall else own[-1 - lost] * (1 + 1e-5)
        return Threshold(index, float(line))

    @property
    def _lost(self) -> float:
        return self.false_alarms or 1 - (self.recall or 0)


def _group_count(chosen: Array, groups: Array | None) -> int:
    return int(chosen.sum()) if groups is None else len(np.unique(groups[chosen]))
