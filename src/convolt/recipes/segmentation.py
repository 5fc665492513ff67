"""Training a U-Net on crops. docs/tasks.md has the measurements behind the numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, cast

import numpy as np

from convolt import nn
from convolt.data import Augmentation, Part, PixelFormat, ResizeRule, Survey, pixel_statistics
from convolt.data.fingerprints import Fingerprints
from convolt.data.masks.targets import MaskSet
from convolt.display.terminal import progress
from convolt.graph import Array
from convolt.model import Model, load
from convolt.model.description import Description
from convolt.model.experience import Experience
from convolt.recipes.options import Options
from convolt.recipes.recipe import Approach, Recipe
from convolt.recipes.segmentation_crops import crops
from convolt.recipes.segmentation_probes import symmetries
from convolt.tasks.overlaps import SegmentationEvaluation
from convolt.tasks.segmentation import Segmentation
from convolt.training.checkpoint import Checkpoint
from convolt.zoo import PRETRAINED, build, pretrained

ENCODER = "resnet18"
_CROP, _GRAIN = 128, 16
"""The side of a crop, and what the encoder needs it to be a multiple of."""
_CROPS_IN_AN_EPOCH, _HELD_CROPS, _MOST_BYTES = 256, 32, 2**30
_EPOCHS, _LONG_RUN = {"quick": 4, "normal": 10, "best": 80}, 25
_RATE, _HEAD_FACTOR, _TRAINED_FACTOR = 3e-3, 10, 0.5
"""A new head must grow large weights in few steps. Layers that were trained before go gently."""
_RARE, _MOST_WEIGHT = 0.08, 8
_WARMUP = 0.1


class Segmenting(Approach):
    def __init__(self, survey: Survey, options: Options) -> None:
        self.options, self.rule = options, ResizeRule("tile")
        self.base: Model | None = None
        own = (min(_CROP, -(-side // _GRAIN) * _GRAIN) for side in (survey.height, survey.width))
        self.shape = (*(options.sides or own), survey.channels)
        self.description = "Training a U-Net from scratch"
        if options.start is not None:
            self.base = options.start if isinstance(options.start, Model) else load(options.start)
            self.base.description.require_one_picture()
            self.base.architecture.inputs[0].require_normalization()
            if isinstance(self.base.task, Segmentation):
                self.shape, self.fingerprints = (
                    self.base.input_shape,
                    self.base.experience.fingerprints,
                )
                self.description = "Fine-tuning the earlier model"
            else:
                raise ValueError("to learn masks, the earlier model must be one that gives masks")
        elif options.arch not in (None, *PRETRAINED):
            raise ValueError(f"for masks, arch is a pretrained encoder: {', '.join(PRETRAINED)}")
        elif not options.scratch:
            name = options.arch or ENCODER
            try:
                self.base = pretrained(name, options.weights, input_shape=self.shape)
            except ConnectionError as error:
                hint = "The options for these are --weights FILE and --scratch."
                raise ConnectionError(f"{error} {hint}") from error
            licence = PRETRAINED[name].licence
            self.description = f"Training a U-Net on {name}, pretrained (weights: {licence})"
        self.description += ", with crops at the pictures' own resolution"

    def recipe(self, train: Part, pixels: PixelFormat) -> Recipe:
        across, down, turns = symmetries(train.pictures, cast(MaskSet, train.answers))
        flip: Any = "both" if across and down else "vertical" if down else across
        square = self.shape[0] == self.shape[1]
        model, effort = self._model(train, pixels), self.options.effort
        if self.base and self.options.start is None and effort != "best":
            _freeze_fine_layers(model)
        more = min(len(train.classes) / 2, 6) ** 0.2 * (1 if self.base else 1.5)
        factors = self._factors(model)
        return Recipe(
            model,
            epochs=round(_EPOCHS[effort] * more),
            batch_size=8,
            optimizer=nn.AdamW(
                betas=(0.9, 0.99), weight_decay=0.05, decay_vectors=False, lr_multipliers=factors
            ),
            lr=_RATE,
            augment=Augmentation(flip=flip, turn=turns and square),
            class_weights=None,
        )

    def _factors(self, model: Model) -> dict[str, float]:
        """Of the learning rate, for each layer."""
        known = self.base.architecture.structure.weights if self.base else {}
        weights = model.architecture.structure.weights
        factors = {x.layer: _TRAINED_FACTOR for name, x in weights.items() if name in known}
        if not (
            self.base
            and self.options.start is not None
            and self.base.task.labels == model.task.labels
        ):
            factors[model.architecture.head.owner] = _HEAD_FACTOR
        return {layer: x for layer, x in factors.items() if layer not in model.state.frozen}

    def _model(self, train: Part, pixels: PixelFormat) -> Model:
        base, labels = self.base, tuple(train.classes)
        settings: dict[str, Any] = {"seed": self.options.seed, **self.options.placement}
        weights = _class_weights(cast(MaskSet, train.answers).areas.sum(axis=0))
        loss = nn.PixelCrossEntropy(dice=1, class_weights=weights)
        normalization = nn.Normalization(*pixel_statistics(train.pictures))
        if base and self.options.start is not None:
            keeps_head = base.task.labels == labels
            architecture = base.architecture.with_head(len(labels))
            task = Segmentation(loss, (*base.task.shape[:2], len(labels)), labels=labels)
            fresh = "" if keeps_head else architecture.head.owner
            model = base.derived(
                Description(architecture, (task,)), base.preprocessing, fresh, **settings
            )
            model.unfreeze()
            if (base.pixels or pixels).unit_white == pixels.unit_white:
                normalization = base.normalization
        else:
            model = build("unet", self.shape, labels, encoder=base, loss=loss, **settings)
        model.resize, model.pixels, model.normalization = self.rule, pixels, normalization
        return model


def _class_weights(areas: Array) -> list[float]:
    """The Dice loss keeps one rare class alive. Among many, a short run would never predict it."""
    most = min(len(areas) - 1, _MOST_WEIGHT)
    return list((_RARE * areas.sum() / areas.clip(1)).clip(1, most).round(1))


def _temper_class_weights(model: Model) -> None:
    """Weighted classes come out too large. Undoing half of the weight gave the best overlap."""
    bias = f"{model.architecture.head.owner}.bias"
    if bias in model.weights:
        model.set_weights({bias: model.weights[bias] - np.log(model.loss.class_weights) / 2})


def _freeze_fine_layers(model: Model) -> None:
    """Edges and textures serve as they are, and their layers' gradients cost the most."""
    activations, least = model.architecture.structure.activations, model.input_shape[0] / 4
    names = (node.name for node in model.architecture.nodes)
    if fine := list(takewhile(lambda name: activations[name].shape[1] >= least, names)):
        model.freeze(*fine)


class CropLearner:
    """An epoch is a fixed number of new crops. Once they fill a gigabyte, they come round again."""

    def __init__(self, recipe: Recipe, train: Part, held: Part | None, shown: bool) -> None:
        self.recipe, self.train, self.held, self.shown = recipe, train, held, shown

    def fit(self, checkpoint: Checkpoint | None, resume: bool) -> SegmentationEvaluation | None:
        """Gives the scores of the whole held-back pictures. The crops repeat exactly."""
        recipe, model = self.recipe, self.recipe.model
        size = int(np.prod(model.input_shape)) * (1 if model.pixels.kind == "8-bit" else 4)
        turns = int(np.clip(_MOST_BYTES // (size * _CROPS_IN_AN_EPOCH), 1, recipe.epochs))

        def cut(part: Part, count: int, **options: float) -> Any:
            masks = cast(MaskSet, part.answers)
            return crops(masks, model.input_shape, model.pixels, count, model.state.seed, **options)

        # Scoring held-back crops takes a program of its own, worth compiling only for a long run.
        watched = self.held if recipe.epochs > _LONG_RUN else None
        model.fit(
            *cut(self.train, turns * _CROPS_IN_AN_EPOCH),
            rows=np.arange(turns * _CROPS_IN_AN_EPOCH).reshape(turns, -1),
            epochs=recipe.epochs,
            batch_size=recipe.batch_size,
            optimizer=replace(recipe.optimizer, lr=nn.LinearDecay(recipe.lr, warmup=_WARMUP)),
            validation=cut(watched, _HELD_CROPS) if watched else None,
            augment=recipe.augment,
            checkpoint=checkpoint,
            resume=resume,
            progress=self.shown,
        )
        _temper_class_weights(model)
        with progress("Scoring the held-back pictures", shown=self.shown) as advance:
            return model.evaluate(**self.held.originals(advance)) if self.held else None

    def finished(self) -> Model:
        """The model, which remembers the whole pictures and not their crops."""
        model, fingerprints = self.recipe.model, Fingerprints.of(self.train.pictures)
        if earlier := model.experience.fingerprints:
            fingerprints |= earlier
        model.adopt(model, Experience(fingerprints))
        return model

    @staticmethod
    def scored(
        model: Model, results: Sequence[Any], part: Part, **aim: Any
    ) -> SegmentationEvaluation:
        return replace(SegmentationEvaluation.joined(results), groups=part.groups)
