"""Going on from a trained network. docs/recipes.md has the measurements behind the numbers."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from convolt import nn
from convolt.data import Augmentation, Part, PixelFormat, ResizeRule, Survey, pixel_statistics
from convolt.data.pictures import PathLike
from convolt.model import Model, load
from convolt.model.description import Description
from convolt.recipes.options import Options
from convolt.recipes.probes import is_colourful, mirroring_is_harmless, shifting_is_harmless
from convolt.recipes.recipe import SMALL_SIDE, Approach, Recipe, class_weights, resized, side_of
from convolt.recipes.scratch import effort_for, small_recipe
from convolt.tasks import task_for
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
            self.base.description.require_one_picture()
            self.base.architecture.inputs[0].require_normalization()
            self.rule = self.base.resize
            self.description = "Fine-tuning the earlier model"
            if survey.channels > self.base.input_shape[-1] == 1:
                self.description += ", which takes grey pictures: any colour in these is lost"
        self.shape, self.fingerprints = self.base.input_shape, self.base.experience.fingerprints

    def recipe(self, train: Part, pixels: PixelFormat) -> Recipe:
        model, count = self._model(train, pixels), len(train)
        if self.options.start is not None and side_of(self.shape) <= SMALL_SIDE:
            recipe = small_recipe(model, train, effort_for(train))
            return replace(recipe, lr=recipe.lr / 4)  # The full rate would wipe out what it knows.
        cut = _cut(model)
        layers = model.architecture.structure.layers
        views = (
            min(MOST_CACHED_BYTES // (4 * count * layers[cut].input.size), _MOST_VIEWS)
            if cut
            else 0
        )
        # ImageNet's statistics suit colour photos, and spare them the noise of small batches.
        familiar = self.options.start is None and is_colourful(train)
        if familiar:
            model.freeze(
                *(one.name for one in layers.values() if isinstance(one.layer, nn.BatchNorm))
            )
        head = {model.architecture.head.owner: 4 if familiar else 2}
        shift, scale = (0.06, 0.2) if shifting_is_harmless(train) else (0, 0)
        return Recipe(
            model,
            epochs=min(max(round(6 * (1000 / count) ** 0.4), 3), 30),
            batch_size=16 if count < 2000 else 32,
            optimizer=nn.AdamW(weight_decay=0.05, decay_vectors=False, lr_multipliers=head),
            lr=5e-4 if familiar else 1e-3,
            augment=Augmentation(shift=shift, scale=scale, flip=mirroring_is_harmless(train)),
            class_weights=class_weights(train),
            cut=cut,
            views=views if views > 1 else 0,
        )

    def _model(self, train: Part, pixels: PixelFormat) -> Model:
        """A copy of the base for these classes, which sees their pixels as it saw its own."""
        base, labels, head = self.base, tuple(train.classes), self.base.architecture.head.owner
        keeps_head = base.task.labels == labels
        architecture = base.architecture if keeps_head else base.architecture.with_head(len(labels))
        shape = architecture.structure.output.shape[1:]
        task = replace(task_for(shape, nn.CrossEntropy(label_smoothing=0.1)), labels=labels)
        model = base.derived(
            Description(architecture, (task,)),
            base.preprocessing.with_setting("resize", self.rule).with_setting("pixels", pixels),
            "" if keeps_head else head,
            seed=self.options.seed,
            **self.options.placement,
        )
        model.unfreeze()
        model.normalization = self._normalization(train, pixels)
        if not keeps_head:  # A head of zeros sends no noise back into the trained layers.
            weights = architecture.structure.weights.values()
            model.set_weights({x.name: np.zeros(x.value.shape) for x in weights if x.layer == head})
        return model

    def _normalization(self, train: Part, pixels: PixelFormat) -> nn.Normalization | None:
        usual: nn.Normalization | None = self.base.normalization
        factor = pixels.unit_white / (self.base.pixels or PixelFormat()).unit_white
        if self.options.start is None:
            # Floats, and pixels in a narrow band such as a thermal camera's, are unlike ImageNet's.
            mean, std = pixel_statistics(train.pictures)
            if train.pictures.dtype == np.float32 or max(std) < _FAINTEST_CONTRAST * factor:
                return nn.Normalization(mean, std)
        if factor == 1:
            return usual
        usual = usual or nn.Normalization()
        return nn.Normalization(*(np.multiply(x, factor).tolist() for x in (usual.mean, usual.std)))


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


def _cut(model: Model) -> str | None:
    """The first layer that learns: midway through the blocks on maps of a 16th of the input's side.

    The layers before it work on large maps, which makes them the dearest to train.
    """
    sides = tuple(-(-side // _FROZEN_STRIDE) for side in model.input_shape[:2])
    architecture = model.architecture
    names = [
        node.name
        for node in architecture.nodes[1:]
        if architecture.structure.layers[node.name].input.shape[1:3] == sides
        and isinstance(node.layer, nn.Conv | nn.Block | nn.Residual)
        and len(architecture.slice(node.name, None).inputs) == 1  # No connection skips past it.
    ]
    return names[len(names) // 2] if names else None
