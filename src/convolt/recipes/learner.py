"""Carrying a recipe out on one training part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convolt import nn
from convolt.backends.device import Arrays
from convolt.data import Augmentation, Part
from convolt.data.appearance import negatives
from convolt.data.familiarity import SAMPLE, Familiarity, sample_rows
from convolt.data.fingerprints import Fingerprints
from convolt.graph import Array
from convolt.model import Model
from convolt.model.experience import Experience
from convolt.model.fitting import Examples, fingerprint
from convolt.recipes.features import views_of
from convolt.recipes.recipe import Recipe
from convolt.tasks import Evaluation
from convolt.training.checkpoint import Checkpoint

_WARMUP = 0.06
PHOTOS_TO_REMEMBER, _NEGATIVE_PHOTOS = 500, 32
"""Their features take far longer to compute than those of small pictures."""


def some_negatives(photos: Array) -> Array:
    return negatives(photos[:_NEGATIVE_PHOTOS])


class Learner:
    """Where frozen layers run only once, they are the `trunk`, and the rest is trained alone."""

    def __init__(self, recipe: Recipe, train: Part, held: Part | None, shown: bool) -> None:
        self.recipe, self.train, self.held, self.shown = recipe, train, held, shown
        self.trunk, self.tail = None, recipe.model
        if recipe.cut and recipe.views:
            self.trunk, self.tail = (
                recipe.model.slice(0, recipe.cut),
                recipe.model.slice(recipe.cut),
            )
        elif recipe.cut:
            self.tail.freeze(
                *(node.name for node in self.tail.architecture.slice(0, recipe.cut).nodes)
            )
        self._held_inputs: Array | None = None

    def fit(self, checkpoint: Checkpoint | None, resume: bool) -> Arrays | None:
        """Gives the raw outputs for the held-back part. All before the `fit` repeats exactly."""
        recipe, train, x = self.recipe, self.train, self.train.pictures
        if self.trunk:
            x = views_of(self.trunk, x, recipe.augment, recipe.views, self.shown)
        if self.trunk and checkpoint:  # Another machine rounds the trunk's outputs otherwise.
            pictures = fingerprint(part.pictures for part in (train, self.held) if part)
            checkpoint = replace(
                checkpoint,
                settings={**checkpoint.settings, "the pictures of the training samples": pictures},
                unchecked=("training samples", "validation data"),
            )
        held = self._held_inputs = self._inputs(self.held.pictures) if self.held else None
        self.tail.fit(
            x,
            np.concatenate([train.targets] * (len(x) // len(train))),
            rows=np.arange(len(x)).reshape(-1, len(train)),
            epochs=recipe.epochs,
            batch_size=recipe.batch_size,
            optimizer=replace(recipe.optimizer, lr=nn.LinearDecay(recipe.lr, warmup=_WARMUP)),
            validation=(held, self.held.targets) if self.held else None,
            augment=None if self.trunk else recipe.augment,
            class_weights=recipe.class_weights,
            checkpoint=checkpoint,
            resume=resume,
            progress=self.shown,
        )
        return (
            None
            if held is None
            else self.tail.inference.outputs(self.tail.preprocessing.tables(held))
        )

    def whole(self) -> Model:
        """The trunk with the trained tail."""
        self.recipe.model.adopt(self.tail, self.recipe.model.experience)
        return self.recipe.model

    def embedded(self, pictures: Array) -> Array:
        return self.tail.embed(self._inputs(pictures))

    def finished(self) -> Model:
        """The whole model, which remembers what it learned from."""
        model, fingerprints = self.recipe.model, Fingerprints.of(self.train.pictures)
        if earlier := model.experience.fingerprints:
            fingerprints |= earlier
        model.adopt(self.tail, Experience(fingerprints, self._familiarity()))
        return model

    @staticmethod
    def scored(model: Model, results: Sequence[Arrays], part: Part, **aim: Any) -> Evaluation:
        """Calibrate and score by what the fits gave, which together are about this part."""
        outputs = {name: np.concatenate([one[name] for one in results]) for name in results[0]}
        model.calibrate_on(outputs, part.targets, part.groups, **aim)
        targets = Examples.of(model.description, outputs, part.targets).targets
        return next(model.inference.evaluations(outputs, targets, part.groups))

    def _familiarity(self) -> Familiarity | None:
        most, strata = PHOTOS_TO_REMEMBER if self.recipe.cut else SAMPLE, self.train.strata
        rows, held_features, held_pictures = sample_rows(len(self.train), strata, most), None, None
        if self.held and self._held_inputs is not None:
            some = sample_rows(len(self.held), None, most)
            held_features = self.tail.embed(self._held_inputs[some])
            held_pictures = self.held.pictures[some]
        pictures, strata = self.train.pictures[rows], None if strata is None else strata[rows]
        others = some_negatives(pictures) if self.recipe.cut else negatives(pictures)
        own, opposite = self.embedded(pictures), self.embedded(others)
        return Familiarity.of(own, pictures, strata, held_features, held_pictures, opposite)

    def _inputs(self, pictures: Array) -> Array:
        """What the tail takes."""
        return (
            views_of(self.trunk, pictures, Augmentation(), 1, self.shown)
            if self.trunk
            else pictures
        )
