"""A linear head on frozen networks, beside a fine-tuned one where the evidence is for that.

docs/recipes.md has the measurements behind the numbers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from convolt.data import Augmentation, Part, PixelFormat, ResizeRule, Survey
from convolt.data.familiarity import sample_rows
from convolt.data.splits import hold_out
from convolt.graph import Array, Shape
from convolt.model import Model
from convolt.recipes import backbones
from convolt.recipes.features import Features
from convolt.recipes.fine_tuning import BACKBONE, FineTuning, photo_channels, photo_sides
from convolt.recipes.options import Options
from convolt.recipes.recipe import SMALL_SIDE, Approach, Recipe, goal_of, resized, side_of
from convolt.recipes.ridge import Block, Head, Ridge
from convolt.tasks import Task
from convolt.tasks.calibration import best_temperature
from convolt.zoo import PRETRAINED

FEW = 1500
"""Up to so many pictures are all cross-validated. Of more, a sample of this size chooses."""
_BACKBONES = {
    "quick": (BACKBONE,),
    "normal": ("dinov2_small", BACKBONE),
    "best": ("dinov2_small", "convnext_tiny", "resnet18", BACKBONE),
}
_SIDE, _LARGEST_SIDE, _SIDE_FOR_MANY_SMALL = 224, 448, 126
_ROWS_TO_WEIGH_BY, _ROWS_IN_A_FOLD = 800, 400
_FEWEST_TO_TUNE, _WORTH_TUNING = 150, 0.2
_WITHIN_REACH = {"normal": 1.15, "best": 1.5}
"""Tuning a network pays where, frozen, it leaves under so many times the error of all together."""
_HELD_FROM_TUNING = 0.1
_LOGITS = 8.0
"""About what turns a head's scores, of 0 for wrong and 1 for right, into logits."""


@dataclass(frozen=True)
class FrozenRecipe:
    task: Task
    features: Features
    ridge: Ridge
    weights: Array
    """Of the ridge's blocks."""
    earlier: Head | None
    """An earlier model's head, whose scores are the last block."""
    scores: Array
    """For each of the ridge's rows, by a head for which nothing was chosen with it; or NaN."""
    notes: list[str]
    tuning: Recipe | None = None
    """A network to fine-tune. It has half of the say."""
    judged: Array | None = None
    """The rows of the training part that are scored, if no other part is."""

    @property
    def model(self) -> Model:
        return next(iter(self.features.trunks.values()))

    @property
    def augment(self) -> Augmentation:
        return self.tuning.augment if self.tuning else Augmentation()

    def overruled(self, options: Options) -> FrozenRecipe:
        return replace(self, tuning=self.tuning and self.tuning.overruled(options))

    def choices(self) -> list[str]:
        return self.notes + (self.tuning.choices()[1:] if self.tuning else [])

    def scoring_itself(self, train: Part, fresh: Array, seed: int) -> tuple[FrozenRecipe, str]:
        """With those of the `fresh` rows that are to be scored, and a sentence about them."""
        rows = np.flatnonzero(np.isfinite(self.scores[:, 0]) & fresh)
        if not len(rows):
            return self, "Nothing is scored: that needs a class with new pictures of two groups."
        how = "All the pictures are learned from, and scored by cross-validation"
        if self.tuning:
            rows = np.intersect1d(
                rows, hold_out(train.groups, train.strata, _HELD_FROM_TUNING, seed)[1]
            )
            how = f"{len(rows):,} of {len(train):,} pictures are held back from fine-tuning"
        return replace(self, judged=rows if len(rows) else None), f"{how}, {train.grouping}."

    def link(self) -> tuple[float, float]:
        """The factor and the offset that turn scores into the task's outputs."""
        if self.task.measures:
            return 1, 0
        rows = np.isfinite(self.scores[:, 0])
        logits, targets = _LOGITS * self.scores[rows], self.ridge.goal.targets[rows]
        if not self.task.has_rivals:  # Each yes has its own no for a rival.
            logits = np.stack([np.full(logits.size, _LOGITS / 2), logits.ravel()], axis=1)
            targets = np.stack([1 - targets.ravel(), targets.ravel()], axis=1)
        groups = len(np.unique(self.ridge.goal.groups[rows]))
        factor = _LOGITS / (best_temperature(logits, targets.argmax(1), groups) if groups else 1)
        return factor, -factor / 2


class Transfer(Approach):
    def __init__(
        self,
        survey: Survey,
        options: Options,
        shown: bool,
        *,
        shape: Shape | None = None,
        start: Model | None = None,
    ) -> None:
        """`shape` is that of pictures that are decoded already. `start` came from this approach."""
        self.survey, self.options, self._shown, self._start = survey, options, shown, start
        self._features: Features | None = None
        self._earlier: Head | None = None
        if start:
            self.shape, self.rule = start.input_shape, start.resize
            self.fingerprints = start.experience.fingerprints
            trunk, self._earlier = backbones.headless(start.to(**options.placement))
            self._trunks, self.description = {"": trunk}, "A new head on the earlier model"
            return
        self.shape = shape or (*(options.sides or photo_sides(survey)), photo_channels(survey))
        self.rule = ResizeRule()
        names = (options.arch,) if options.arch else _BACKBONES[options.effort]
        self._trunks = {f"{name}_": self._trunk(name) for name in names}
        licences = ", ".join(dict.fromkeys(PRETRAINED[name].licence for name in names))
        self.description = f"A linear head on {', '.join(names)} (weights: {licences})"

    def recipe(self, train: Part, pixels: PixelFormat) -> Recipe | FrozenRecipe:
        task, features = self.task(train), self._prepared(train, pixels)
        rows = np.sort(sample_rows(len(train), train.strata, FEW))
        found = features.of(train.pictures, rows)
        blocks = {name: backbones.blocks_of(trunk) for name, trunk in self._trunks.items()}
        listed = [block for own in blocks.values() for block in own]
        if self._earlier:
            found = np.hstack([found, self._earlier(found)])
            listed.append(Block(len(self._earlier.bias), sum(block.weight for block in listed)))
        ridge = Ridge(found, listed, goal_of(train, task, rows))
        some = sample_rows(len(rows), ridge.goal.strata, _ROWS_TO_WEIGH_BY)
        weights, unexplained = ridge.weighting(some)
        notes = [
            f"Input: {'×'.join(map(str, self.shape))}, {pixels}",
            *_shares(blocks, weights),
            f"Unexplained, for pictures that are left out: {unexplained:.0%} of the variance",
        ]
        tuning = None
        if self._may_tune(train) and unexplained > _WORTH_TUNING:
            alone = ridge.weighting(some, slice(-len(blocks[f"{BACKBONE}_"]), None)).unexplained
            if alone < _WITHIN_REACH[self.options.effort] * unexplained:
                tuner = FineTuning(self.survey, self.options, trunk=self._trunks[f"{BACKBONE}_"])
                tuner.known_task, tuner.resumed = task, self.resumed
                tuning = tuner.recipe(train, pixels)
                evidence = f"which alone leaves {min(alone, 1):.0%} unexplained"
                if len(train) > FEW:  # With so many, the others would add more time than accuracy.
                    self.description = f"{tuner.description}, {evidence} when frozen"
                    return tuning
                notes.append(f"Fine-tuned too, with half of the say: {BACKBONE}, {evidence}")
        scores = self._scores(ridge, found)
        return FrozenRecipe(task, features, ridge, weights, self._earlier, scores, notes, tuning)

    def _scores(self, ridge: Ridge, features: Array) -> Array:
        """Nested cross-validation: each fold's head has weights chosen without that fold."""
        scores = np.full(ridge.goal.targets.shape, np.nan, np.float32)
        count = 10 if len(features) < _FEWEST_TO_TUNE else 5
        for kept, held in ridge.goal.splits(count, self.options.seed):
            some = kept[sample_rows(len(kept), ridge.goal.select(kept).strata, _ROWS_IN_A_FOLD)]
            scores[held] = ridge.head(kept, ridge.weighting(some).weights)(features[held])
        return scores

    def _may_tune(self, train: Part) -> bool:
        fewest = _FEWEST_TO_TUNE // (3 if self.options.effort == "best" else 1)
        return len(self._trunks) > 1 and len(train) >= fewest and side_of(self.shape) > SMALL_SIDE

    def _trunk(self, name: str) -> Model:
        """Transformers see about as many pixels as they were trained on, whatever the pictures."""
        own, release = side_of(self.shape), PRETRAINED[name]
        side = _SIDE_FOR_MANY_SMALL if own <= SMALL_SIDE and self.survey.count > FEW else _SIDE
        sides = self.shape[:2] if own > SMALL_SIDE else resized(self.shape, side, 32)
        if patch := release.layers and backbones.patch_side(release.layers()):
            asked = np.clip(own, side, _LARGEST_SIDE) if self.options.sides else side
            sides = resized(self.shape, float(asked), patch)
        network = backbones.load_pretrained(name, (*sides, self.shape[2]), self.options)
        return backbones.pooled(network, self.shape)

    def _prepared(self, train: Part, pixels: PixelFormat) -> Features:
        if self._features is None:
            first = next(iter(self._trunks.values()))
            normalization = backbones.normalization_for(first, train, pixels, not self._start)
            for trunk in self._trunks.values():
                trunk.normalization, trunk.resize, trunk.pixels = normalization, self.rule, pixels
            self._features = Features(self._trunks, self._shown)
        return self._features


def _shares(blocks: Mapping[str, list[Block]], weights: Array) -> list[str]:
    if len(blocks) == 1:
        return []
    parts = np.split(weights[:-1], np.cumsum([len(own) for own in blocks.values()])[:-1])
    shares = (
        f"{name[:-1]} {part.sum() / weights[:-1].sum():.0%}"
        for name, part in zip(blocks, parts, strict=True)
    )
    return [f"Weights, by cross-validation: {', '.join(shares)}"]
