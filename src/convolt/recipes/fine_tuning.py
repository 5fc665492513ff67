"""Going on from a trained network. docs/recipes.md has the measurements behind the numbers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convolt import nn
from convolt.data import Augmentation, Dataset, ResizeRule, Survey, pixel_statistics
from convolt.data.pictures import DEEP_WHITE
from convolt.model import Model, load
from convolt.recipes.options import Options
from convolt.recipes.probes import mirroring_is_harmless
from convolt.recipes.recipe import Approach, Recipe, batch_size_for, resized, side_of
from convolt.training.inputs import Normalization
from convolt.zoo import PRETRAINED, pretrained

BACKBONE = "mobilenetv3_large_100"
_FROZEN_STRIDE = 16
MOST_CACHED_BYTES = 2**29


class FineTuning(Approach):
    def __init__(self, survey: Survey, options: Options) -> None:
        self.options = options
        if options.start is None:
            name = options.arch or BACKBONE
            own = survey.height, survey.width
            size = options.size or resized(own, min(max(2 * side_of(own), 96), 224), 32)
            try:
                self.base = pretrained(name, options.weights, input_shape=(*size, 3))
            except ConnectionError as error:
                raise ConnectionError(
                    f"{error} The options are --weights FILE and --scratch."
                ) from error
            self.rule = ResizeRule()
            licence = PRETRAINED[name].licence
            self.description = f"Fine-tuning {name}, pretrained on ImageNet (weights: {licence})"
        else:
            self.base = options.start if isinstance(options.start, Model) else load(options.start)
            self.rule = replace(self.base.resize, white=DEEP_WHITE)
            self.description = "Fine-tuning the earlier model"
        self.shape = self.base.input_shape

    def recipe(self, data: Dataset) -> Recipe:
        model, train = self._model(data), data.train
        cut = _cut(model)
        features = model.structure.layers[model.layer_names[cut]].input.size
        views = 2 if cut and 2 * len(train) * 4 * features <= MOST_CACHED_BYTES else 0
        passes = min(max(6 * (1000 / len(train)) ** 0.4, 2), 30)
        augment = Augmentation(shift=0.06, scale=0.15, flip=mirroring_is_harmless(train))
        return Recipe(
            model,
            epochs=round(passes / max(views, 1)),
            batch_size=batch_size_for(len(train), 32),
            optimizer=nn.AdamW(weight_decay=0.05, decay_vectors=False),
            lr=1e-3,
            augment=augment,
            cut=cut,
            views=views,
        )

    def _model(self, data: Dataset) -> Model:
        """A copy of the base with these classes, which sees their pixels as it saw its own."""
        base = self.base.to(**self.options.placement)
        base.seed, base.loss = self.options.seed, nn.CrossEntropy(label_smoothing=0.1)
        base.unfreeze()
        if base.given_classes == list(data.classes):
            model = base.slice()
        else:
            model = base.with_head(data.classes)
            head = model.layer_names[model.head_place()]
            weights = model.structure.weights.items()
            model.set_weights({n: np.zeros(w.value.shape) for n, w in weights if w.layer == head})
        if data.train.pictures.dtype == np.float32 and self.options.start is None:
            model.normalization = Normalization(*pixel_statistics(data.train.pictures))
            model.pixels = None
        elif (factor := data.rule.white / base.resize.white) != 1:
            usual = base.normalization or Normalization()
            model.normalization = Normalization(
                *(np.multiply(x, factor) for x in vars(usual).values())
            )
        return model


def _cut(model: Model) -> int:
    """The first layer that learns. Those before it work on large maps, and are the dearest."""
    for place, name in enumerate(model.layer_names):
        shape = model.structure.layers[name].input.shape[1:]
        if (
            len(shape) == 3
            and 4 <= side_of(shape) <= side_of(model.input_shape) / _FROZEN_STRIDE + 1
        ):
            return place
    return 0
