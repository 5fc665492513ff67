"""Going on from a trained network. docs/recipes.md has the measurements behind the numbers."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from convolt import nn
from convolt.data import Augmentation, Dataset, ResizeRule, Survey, pixel_statistics
from convolt.data.pictures import DEEP_WHITE, PathLike
from convolt.model import Model, load
from convolt.recipes.options import Options
from convolt.recipes.probes import is_colourful, mirroring_is_harmless, shifting_is_harmless
from convolt.recipes.recipe import SMALL_SIDE, Approach, Recipe, resized, side_of
from convolt.recipes.scratch import effort_for, small_recipe
from convolt.training.inputs import Normalization
from convolt.zoo import PRETRAINED, pretrained

BACKBONE = "mobilenetv3_large_100"
MOST_CACHED_BYTES = 2**29
_MOST_VIEWS = 4
_FROZEN_STRIDE = 16
_FAINTEST_CONTRAST = 0.05


class FineTuning(Approach):
    def __init__(self, survey: Survey, options: Options) -> None:
        self.options = options
        if options.start is None:
            name, shape = options.arch or BACKBONE, (*(options.sides or _sides(survey)), 3)
            try:
                self.base = pretrained(name, options.weights, input_shape=shape)
            except ConnectionError as error:
                hint = "The options for these are --weights FILE and --scratch."
                raise ConnectionError(f"{error} {hint}") from error
            self.rule = ResizeRule()
            licence = PRETRAINED[name].licence
            self.description = f"Fine-tuning {name}, pretrained on ImageNet (weights: {licence})"
        else:
            self.base = _earlier(options.start)
            self.rule = replace(self.base.resize, white=DEEP_WHITE)
            self.description = "Fine-tuning the earlier model"
            if survey.channels > self.base.input_shape[-1] == 1:
                self.description += ", which takes grey pictures: any colour in these is lost"
        self.shape = self.base.input_shape

    def recipe(self, data: Dataset) -> Recipe:
        model, count = self._model(data), len(data.train)
        if self.options.start is not None and side_of(self.shape) <= SMALL_SIDE:
            recipe = small_recipe(model, data.train, effort_for(data.train))
            return replace(recipe, lr=recipe.lr / 4)  # The full rate would wipe out what it knows.
        cut = _cut(model)
        view_bytes = 4 * count * model.structure.layers[model.layer_names[cut]].input.size
        views = min(MOST_CACHED_BYTES // view_bytes, _MOST_VIEWS)
        # ImageNet's statistics suit colour photos, and spare them the noise of small batches.
        familiar = self.options.start is None and is_colourful(data.train)
        if familiar:
            traced = model.structure.layers.values()
            model.freeze(*(one.name for one in traced if isinstance(one.layer, nn.BatchNorm)))
        head = {model.layer_names[model.head_place()]: 4 if familiar else 2}
        shift, scale = (0.06, 0.2) if shifting_is_harmless(data.train) else (0, 0)
        return Recipe(
            model,
            epochs=min(max(round(6 * (1000 / count) ** 0.4), 3), 30),
            batch_size=16 if count < 2000 else 32,
            optimizer=nn.AdamW(weight_decay=0.05, decay_vectors=False, lr_multipliers=head),
            lr=5e-4 if familiar else 1e-3,
            augment=Augmentation(shift=shift, scale=scale, flip=mirroring_is_harmless(data.train)),
            cut=cut,
            views=views if cut and views > 1 else 0,
        )

    def _model(self, data: Dataset) -> Model:
        """A copy of the base for these classes, which sees their pixels as it saw its own."""
        base = self.base.to(**self.options.placement)
        base.seed, base.loss = self.options.seed, nn.CrossEntropy(label_smoothing=0.1)
        base.unfreeze()
        if base.given_classes == list(data.classes):
            model = base.slice()
        else:
            model = base.with_head(data.classes)
            # A head of zeros sends no noise back into the trained layers.
            head = model.layer_names[model.head_place()]
            weights = model.structure.weights.items()
            model.set_weights({n: np.zeros(w.value.shape) for n, w in weights if w.layer == head})
        if (factor := data.rule.white / base.resize.white) != 1:
            usual = base.normalization or Normalization()
            mean, std = (np.multiply(values, factor).tolist() for values in (usual.mean, usual.std))
            model.normalization = Normalization(mean, std)
        if self.options.start is None:
            # Floats, and pixels in a narrow band such as a thermal camera's, are unlike ImageNet's.
            mean, std = pixel_statistics(data.train.pictures)
            if data.train.pictures.dtype == np.float32:
                model.normalization, model.pixels = Normalization(mean, std), None
            elif max(std) < _FAINTEST_CONTRAST * factor:
                model.normalization = Normalization(mean, std)
        return model


def _earlier(start: Model | PathLike) -> Model:
    if isinstance(start, Model):
        return start
    if str(start) in PRETRAINED and not Path(start).exists():
        raise FileNotFoundError(f"there is no model file {start}: did you mean --arch {start}?")
    return load(start)


def _sides(survey: Survey) -> tuple[int, int]:
    """Photos of mixed shapes are some upright and some not, so a square suits them best."""
    own = survey.height, survey.width
    proportions = own if survey.same_size or max(own) > 1.6 * min(own) else (1, 1)
    return resized(proportions, min(max(2 * side_of(own), 96), 256), 32)


def _cut(model: Model) -> int:
    """The first layer that learns: midway through the blocks on maps of a 16th of the input's side.

    The layers before it work on large maps, which makes them the dearest to train.
    """
    sides = tuple(-(-side // _FROZEN_STRIDE) for side in model.input_shape[:2])
    traced = [model.structure.layers[name] for name in model.layer_names]
    places = [
        place
        for place, one in enumerate(traced)
        if one.input.shape[1:3] == sides and isinstance(one.layer, nn.Conv | nn.Block | nn.Residual)
    ]
    return places[len(places) // 2] if places else 0
