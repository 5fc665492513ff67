"""Carrying a recipe of frozen features out on one training part."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convolt.backends.device import Arrays
from convolt.data import Part
from convolt.data.familiarity import Familiarity, sample_rows
from convolt.data.fingerprints import Fingerprints
from convolt.graph import Array
from convolt.model import Model
from convolt.model.experience import Experience
from convolt.recipes import backbones
from convolt.recipes.learner import PHOTOS_TO_REMEMBER, Learner, some_negatives
from convolt.recipes.options import Options
from convolt.recipes.recipe import goal_of
from convolt.recipes.ridge import Head
from convolt.recipes.transfer import FrozenRecipe
from convolt.training.checkpoint import Checkpoint, Saver

_TUNED = "tuned_"


class FrozenLearner:
    scored = staticmethod(Learner.scored)

    def __init__(
        self, recipe: FrozenRecipe, train: Part, held: Part | None, shown: bool, options: Options
    ) -> None:
        self.recipe, self.train, self.held, self.options = recipe, train, held, options
        self.tuner, self.head = None, self._head()
        if recipe.tuning:
            judged = recipe.judged
            kept = train if judged is None else train.select(np.delete(recipe.ridge.rows, judged))
            self.tuner = Learner(recipe.tuning, kept, held, shown)

    def fit(self, checkpoint: Checkpoint | None, resume: bool) -> Arrays | None:
        """Gives the raw outputs for the held-back part. Only fine-tuning has a checkpoint."""
        recipe = self.recipe
        if checkpoint and not self.tuner:  # It can only be another run's, which is refused.
            Saver(checkpoint, {}).open(resume)
        tuned = self.tuner and self.tuner.fit(checkpoint, resume)
        if not self.held:
            return None
        if recipe.judged is None:
            outputs = self.head(recipe.features.of(self.held.pictures))
        else:
            factor, offset = recipe.link()
            outputs = recipe.scores[recipe.judged] * factor + offset
        return {"output": (outputs + tuned["output"]) / 2 if tuned else outputs}

    def finished(self) -> Model:
        """The whole model, which remembers what it learned from."""
        trunks, head = dict(self.recipe.features.trunks), self.head
        if self.tuner:
            trunks[_TUNED], own = backbones.headless(self.tuner.whole())
            head = Head(np.vstack([head.kernel, own.kernel]) / 2, (head.bias + own.bias) / 2)
        model = backbones.joined(trunks, head, self.recipe.task, self.options)
        fingerprints = Fingerprints.of(self.train.pictures)
        if earlier := self.recipe.model.experience.fingerprints:
            fingerprints |= earlier
        model.experience = Experience(fingerprints, self._familiarity())
        if self.tuner:
            model.state = replace(model.state, history=self.tuner.tail.state.history)
        sources = [one.notes["pretrained"] for one in trunks.values() if "pretrained" in one.notes]
        if sources:
            model.notes["pretrained"] = {
                key: ", ".join(dict.fromkeys(one[key] for one in sources)) for key in sources[0]
            }
        return model

    def _head(self) -> Head:
        recipe, train, earlier = self.recipe, self.train, self.recipe.earlier
        if len(recipe.ridge.rows) == len(train):
            head = recipe.ridge.head(recipe.ridge.rows, recipe.weights)
        else:
            found = recipe.features.of(train.pictures)
            found = np.hstack([found, earlier(found)]) if earlier else found
            goal = goal_of(train, recipe.task, np.arange(len(train)))
            head = recipe.ridge.head_of_all(found, goal, recipe.weights)
        if earlier:
            own, through = np.split(head.kernel, [len(earlier.kernel)])
            head = Head(own + earlier.kernel @ through, head.bias + earlier.bias @ through)
        factor, offset = recipe.link()
        return Head(head.kernel * factor, head.bias * factor + offset)

    def _familiarity(self) -> Familiarity | None:
        """Frozen features have learned nothing by heart, so no held-back picture is needed."""
        strata = self.train.strata
        rows = sample_rows(len(self.train), strata, PHOTOS_TO_REMEMBER)
        pictures, strata = self.train.pictures[rows], None if strata is None else strata[rows]
        opposite = self._embedded(some_negatives(pictures))
        return Familiarity.of(self._embedded(pictures), pictures, strata, None, None, opposite)

    def _embedded(self, pictures: Array) -> Array:
        found = self.recipe.features.of(pictures)
        return np.hstack([found, self.tuner.embedded(pictures)]) if self.tuner else found
