"""What a linear head on frozen features shows about the data, before any network is trained."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from convolt.data import Augmentation, Part
from convolt.data.familiarity import sample_rows
from convolt.graph import Array
from convolt.model import Model
from convolt.recipes.backbones import blocks_of
from convolt.recipes.patch_filters import patch_filters
from convolt.recipes.recipe import goal_of
from convolt.recipes.ridge import Block, Head, Ridge
from convolt.tasks import Task

_MOVES, _LIGHTS = ("shift", "scale"), ("brightness", "contrast", "colour")
_FOLDS, _ROWS_TO_WEIGH_BY = 4, 200
_FILTERS, _SMALL_PICTURES, _PIXELS = 16, 1000, 2**23
_PHOTOS, _PHOTOS_A_CLASS, _MOST_PHOTOS = 128, 8, 512
_STANDARD_ERRORS = 2.5
_HARM_TO_ALL, _HARM_TO_A_CLASS = (0.1, _STANDARD_ERRORS), (0.3, 4.0)
"""The rise in error that is harm: as a share of the error or of what was explained, if less; and
in standard errors. Of many classes, one will rise a little by chance."""
_SLIGHT = 0.1
"""Added to that error, since a rise from next to nothing changes no answer."""
_COLOUR_SAMPLE, _FAINTEST_COLOUR = 100, 0.05


class Probe:
    """Heads for the folds of a sample. A change harms if it raises their error, in any class."""

    def __init__(
        self,
        train: Part,
        task: Task,
        count: int,
        features: Callable[[Array], Array],
        blocks: Callable[[int], Sequence[Block]],
    ) -> None:
        rows = sample_rows(len(train), train.strata, count)
        self.task, self.pictures, self._features = task, train.pictures[rows], features
        self.goal = goal_of(train, task, rows)
        self._plain = features(self.pictures)
        self._blocks, self._splits = blocks(self._plain.shape[1]), list(self.goal.splits(_FOLDS))
        ridge = Ridge(self._plain, self._blocks, self.goal)
        self._weights = ridge.weighting(ridge.rows[:_ROWS_TO_WEIGH_BY]).weights
        self._heads = self._trained(ridge)
        self._variance = np.square(self.goal.targets - self.goal.mean).sum(axis=1)
        self._errors = self._errors_of(self._heads, self._plain)

    @classmethod
    def of_patches(cls, train: Part, task: Task, **placement: Any) -> Probe:
        """For a network that starts from nothing."""
        model = patch_filters(train.pictures, _FILTERS, 0, **placement)
        count = int(np.clip(_PIXELS // train.pictures[0].size, _PHOTOS, _SMALL_PICTURES))

        def features(pictures: Array) -> Array:
            found = model.inference.outputs({"x": pictures})["output"]
            return np.asarray(np.sqrt(found.clip(0)))

        return cls(train, task, count, features, lambda width: [Block(width)])

    @classmethod
    def of_network(cls, train: Part, task: Task, trunk: Model) -> Probe:
        """For a trained network. `trunk` gives its `pooled` features."""
        count = int(np.clip(_PHOTOS_A_CLASS * task.size, _PHOTOS, _MOST_PHOTOS))
        return cls(train, task, count, trunk, lambda _: blocks_of(trunk))

    @property
    def unexplained(self) -> float:
        """The share of the targets' variance that the heads miss: a measure of difficulty."""
        return min(float(self._errors.sum() / (self._variance.sum() or 1)), 1)

    def harmless(self, wanted: Augmentation) -> Augmentation:
        """Those of the changes that keep the answer."""
        if not self._heads:
            return Augmentation()
        # What leaves the frame, or grows, changes a count or a size.
        names = _LIGHTS if self.task.measures else (*_MOVES, *_LIGHTS)
        amounts = {name: amount for name in names if (amount := getattr(wanted, name))}
        kept: dict[str, Any] = {n: x for n, x in amounts.items() if self._teaches(n, x)}
        # Classes that the heads cannot tell apart may be each other's mirror images.
        if wanted.flip and _is_clear(self._variance - self._errors, 0):
            across, down = (self._recognises(np.flip(self.pictures, axis)) for axis in (2, 1))
            kept["flip"] = "both" if across and down else "vertical" if down else across
            if wanted.turn and across and down and len(set(self.pictures.shape[1:3])) == 1:
                kept["turn"] = self._recognises(np.rot90(self.pictures, axes=(1, 2)))
        return Augmentation(**kept)

    def _recognises(self, changed: Array) -> bool:
        """Whether heads that learned from plain pictures do as well on these."""
        features = self._features(np.ascontiguousarray(changed))
        return self._is_no_worse(self._errors_of(self._heads, features))

    def _teaches(self, change: str, amount: float) -> bool:
        """Whether heads that learn from changed pictures do as well on plain ones."""
        features = self._features(np.stack(list(_changed(self.pictures, change, amount))))
        heads = self._trained(Ridge(features, self._blocks, self.goal))
        return self._is_no_worse(self._errors_of(heads, self._plain))

    def _is_no_worse(self, errors: Array) -> bool:
        rises = errors - self._errors
        strata = np.zeros(len(rises)) if self.goal.strata is None else self.goal.strata
        parts = [(strata == one, _HARM_TO_A_CLASS) for one in np.unique(strata)]
        for rows, (share, surety) in [(np.ones(len(rises), bool), _HARM_TO_ALL), *parts]:
            error, variance = self._errors[rows].mean(), self._variance[rows].mean()
            room = max(min(error, variance - error), 0) + _SLIGHT * self._variance.mean()
            if _is_clear(rises[rows], share * room, surety):
                return False
        return True

    def _trained(self, ridge: Ridge) -> list[Head]:
        return [ridge.head(kept, self._weights) for kept, _ in self._splits]

    def _errors_of(self, heads: list[Head], features: Array) -> Array:
        """A picture that no fold holds back is given the mean."""
        errors: Array = self._variance.copy()
        for head, (_, held) in zip(heads, self._splits, strict=True):
            scores = head(features[held])
            scores = scores if self.task.measures else scores.clip(0, 1)
            errors[held] = np.square(scores - self.goal.targets[held]).sum(axis=1)
        return errors


def is_colourful(part: Part) -> bool:
    """False for grey pictures, also where they are stored in three channels."""
    step = -(-max(part.pictures.shape[1:3]) // 32)
    points = part.pictures[sample_rows(len(part), None, _COLOUR_SAMPLE), ::step, ::step]
    return bool(points.std(axis=-1).mean() > _FAINTEST_COLOUR * points.std())


def _is_clear(values: Array, least: float, surety: float = _STANDARD_ERRORS) -> bool:
    """Whether their mean is above `least`, and above 0 by more than chance."""
    noise = surety * values.std() / np.sqrt(len(values))
    return bool(values.mean() > max(least, noise))


def _changed(pictures: Array, change: str, amount: float) -> Iterator[Array]:
    """Each picture with one change, drawn as in training, which would need a program for each."""
    rng = np.random.default_rng(0)
    white = np.iinfo(pictures.dtype).max if pictures.dtype.kind == "u" else None
    for picture in pictures:
        gain = rng.uniform(1 - amount, 1 + amount, picture.shape[2] if change == "colour" else 1)
        if change in _LIGHTS:
            mean = picture.mean(dtype=np.float32) * (change == "contrast")
            lit = mean + (picture - mean) * gain.astype(np.float32)
            yield (lit.clip(0, white) if white else lit).astype(pictures.dtype)
            continue
        moved = picture
        for axis, side in enumerate(picture.shape[:2]):
            places = np.arange(side) - (side - 1) / 2
            if change == "scale":
                places = places / gain
            else:
                reach = max(1, round(amount * side if amount < 1 else amount))
                places += rng.integers(-reach, reach + 1)
            moved = moved.take((places + side / 2).astype(int), axis, mode="clip")
        yield moved
