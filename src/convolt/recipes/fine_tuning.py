"""Going on from a trained network. docs/recipes.md has the measurements behind the numbers."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from convolt import nn
from convolt.data import Augmentation, Part, PixelFormat, ResizeRule, Survey
from convolt.data.pictures import PathLike
from convolt.model import Model, load
from convolt.model.description import Description
from convolt.recipes import backbones
from convolt.recipes.options import Options
from convolt.recipes.probes import Probe, is_colourful
from convolt.recipes.recipe import (
    SMALL_SIDE,
    Approach,
    Recipe,
    class_weights,
    resized,
    side_of,
    smoothed,
)
from convolt.recipes.scratch import HARD, small_recipe
from convolt.zoo import PRETRAINED

BACKBONE = "mobilenetv3_large_100"
MOST_CACHED_BYTES = 2**29
_MOST_VIEWS = {"quick": 2, "normal": 4, "best": 16}
_EPOCHS = {"quick": 0.5, "normal": 1, "best": 4}
_FROZEN_STRIDE, _TUNED_BLOCKS = 16, 2
_CHANGES = Augmentation(shift=0.06, scale=0.2, flip="both", turn=True, brightness=0.2, colour=0.05)


class FineTuning(Approach):
    def __init__(
        self,
        survey: Survey,
        options: Options,
        start: Model | None = None,
        trunk: Model | None = None,
    ) -> None:
        """`trunk` gives the network's `pooled` features, if those are at hand."""
        self.options, self._trunk = options, trunk
        if start is None:
            name, sides = options.arch or BACKBONE, options.sides or photo_sides(survey)
            layers = PRETRAINED[name].layers
            if not options.sides and (patch := layers and backbones.patch_side(layers())):
                sides = resized(sides, side_of(sides) * 7 / 8, patch)
            self.base = backbones.load_pretrained(name, (*sides, photo_channels(survey)), options)
            self.rule = ResizeRule()
            self.description = f"Fine-tuning {name} (weights: {PRETRAINED[name].licence})"
        else:
            self.base, self.rule = start, start.resize
            self.description = "Fine-tuning the earlier model"
            if survey.channels > self.base.input_shape[-1] == 1:
                self.description += ", which takes grey pictures: any colour in these is lost"
        self.shape, self.fingerprints = self.base.input_shape, self.base.experience.fingerprints

    def recipe(self, train: Part, pixels: PixelFormat) -> Recipe:
        model, count, options = self._model(train, pixels), len(train), self.options
        task = self.task(train)
        if options.start is not None and side_of(self.shape) <= SMALL_SIDE:
            probe = Probe.of_patches(train, task, **options.placement)
            recipe = small_recipe(model, train, probe, options, probe.unexplained > HARD)
            return replace(recipe, lr=recipe.lr / 4)  # The full rate would wipe out what it knows.
        augment = Augmentation()
        if options.augment is True and not self.resumed:
            trunk = self._trunk or backbones.pooled(model, self.shape)
            augment = Probe.of_network(train, task, trunk).harmless(_CHANGES)
        cut = _cut(model)
        layers = model.architecture.structure.layers
        fitting = MOST_CACHED_BYTES // (4 * count * layers[cut].input.size) if cut else 0
        # ImageNet's statistics suit colour photos, and spare them the noise of small batches.
        familiar = options.start is None and is_colourful(train)
        norms = [one.name for one in layers.values() if isinstance(one.layer, nn.BatchNorm)]
        if familiar and norms:
            model.freeze(*norms)
        # Networks with layer norms in place of batch norms bear only small steps.
        delicate = any(isinstance(one.layer, nn.LayerNorm) for one in layers.values())
        head = {model.architecture.head.owner: 20 if delicate else 4 if familiar else 2}
        epochs = min(max(round(6 * (1000 / count) ** 0.4), 3), 30)
        return Recipe(
            model,
            epochs=round(epochs * _EPOCHS[options.effort]),
            batch_size=16 if count < 2000 else 32,
            optimizer=nn.AdamW(weight_decay=0.05, decay_vectors=False, lr_multipliers=head),
            lr=1e-4 if delicate else 5e-4 if familiar else 1e-3,
            augment=augment,
            class_weights=class_weights(train, task),
            cut=cut,
            views=min(fitting, _MOST_VIEWS[options.effort]) if fitting > 1 else 0,
        )

    def _model(self, train: Part, pixels: PixelFormat) -> Model:
        """A copy of the base for these targets, which sees their pixels as it saw its own."""
        base, task, head = self.base, self.task(train), self.base.architecture.head.owner
        keeps_head = (type(base.task), base.task.labels) == (type(task), task.labels)
        if keeps_head:  # Its outputs are on the scale of its own task.
            task = self.known_task = base.task.settled(train.targets)
        architecture = base.architecture if keeps_head else base.architecture.with_head(task.size)
        task = replace(smoothed(task, 0.1), shape=architecture.structure.output.shape[1:])
        model = base.derived(
            Description(architecture, (task,)),
            base.preprocessing.with_setting("resize", self.rule).with_setting("pixels", pixels),
            "" if keeps_head else head,
            seed=self.options.seed,
            **self.options.placement,
        )
        model.unfreeze()
        is_new = self.options.start is None
        model.normalization = backbones.normalization_for(base, train, pixels, is_new)
        if not keeps_head:  # A head of zeros sends no noise back into the trained layers.
            weights = architecture.structure.weights.values()
            model.set_weights({x.name: np.zeros(x.value.shape) for x in weights if x.layer == head})
        return model


def earlier_model(start: Model | PathLike) -> Model:
    if not isinstance(start, Model) and str(start) in PRETRAINED and not Path(start).exists():
        raise FileNotFoundError(f"there is no model file {start}: did you mean --arch {start}?")
    model = start if isinstance(start, Model) else load(start)
    model.description.require_one_picture()
    model.architecture.inputs[0].require_normalization()
    return model


def photo_channels(survey: Survey) -> int:
    """A model of grey photos takes colour ones too."""
    return 3 if survey.channels == 1 else survey.channels


def photo_sides(survey: Survey) -> tuple[int, int]:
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
    if backbones.patch_side(model.layers):
        blocks = [node.name for node in architecture.nodes if isinstance(node.layer, nn.Block)]
        return blocks[-_TUNED_BLOCKS] if len(blocks) > _TUNED_BLOCKS else None
    names = [
        node.name
        for node in architecture.nodes[1:]
        if architecture.structure.layers[node.name].input.shape[1:3] == sides
        and isinstance(node.layer, nn.Conv | nn.Block | nn.Residual)
        and len(architecture.slice(node.name, None).inputs) == 1  # No connection skips past it.
    ]
    return names[len(names) // 2] if names else None
