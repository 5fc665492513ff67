"""Training from random weights. docs/recipes.md has the measurements behind the numbers."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from convolt import nn
from convolt.data import Augmentation, Part, PixelFormat, ResizeRule, Survey, pixel_statistics
from convolt.graph import Shape
from convolt.model import Model
from convolt.recipes.options import Options
from convolt.recipes.probes import Probe
from convolt.recipes.recipe import (
    SMALL_SIDE,
    Approach,
    Recipe,
    class_weights,
    resized,
    side_of,
    smoothed,
)
from convolt.zoo import ARCHITECTURES

_SMALLEST_FOR_ARCHITECTURES = 16
_FULL_COUNT = 60_000
_UNEXPLAINED, _USUAL_WORK = (0.26, 0.53), (2, 15)
"""Work rises evenly between these, in epochs of the narrow network on `_FULL_COUNT` pictures."""
_COST_OF_WIDTH = 3
_WORK = {"quick": 1 / 3, "normal": 1, "best": 8}
HARD = 0.55
"""Where patch filters leave more than this unexplained, more filters do more than more epochs."""
_EPOCHS_FOR_STRONG_CHANGES = 20


class Widths(NamedTuple):
    """The filters of the convolutions on the three smallest maps."""

    middle: tuple[int, ...]
    late: tuple[int, ...]
    last: int


_NARROW, _WIDE = Widths((32, 32), (64,), 128), Widths((64, 64), (128, 128), 256)


class Scratch(Approach):
    def __init__(self, survey: Survey, options: Options) -> None:
        self.options, self.rule = options, ResizeRule()
        self.shape = (*(options.sides or _sides(survey, options.arch)), survey.channels)
        self.description = f"Training {options.arch or 'a small network'} from scratch"

    def recipe(self, train: Part, pixels: PixelFormat) -> Recipe:
        options, task = self.options, smoothed(self.task(train), 0.05)
        probe = Probe.of_patches(train, task, **options.placement)
        wide = probe.unexplained > HARD or options.effort == "best"
        if self.resumed:
            wide = self.resumed.layers == list(map(str, _network(self.shape, task.size, _WIDE)))
        model = Model(
            ARCHITECTURES[options.arch].layers(task.size)
            if options.arch
            else _network(self.shape, task.size, _WIDE if wide else _NARROW),
            self.shape,
            loss=task.loss,
            seed=options.seed,
            resize=self.rule if pixels.has_white else None,
            normalization=nn.Normalization(*pixel_statistics(train.pictures)),
            **options.placement,
        )
        model.pixels, model.description = pixels, replace(model.description, tasks=(task,))
        return small_recipe(model, train, probe, options, wide)


def small_recipe(model: Model, train: Part, probe: Probe, options: Options, wide: bool) -> Recipe:
    """How to train every layer of a network for small pictures."""
    work = float(np.interp(probe.unexplained, _UNEXPLAINED, _USUAL_WORK))
    usual = min(work / (_COST_OF_WIDTH if wide else 1) * (_FULL_COUNT / len(train)) ** 0.5, 100)
    epochs = max(round(usual * _WORK[options.effort]), 1 if options.effort == "quick" else 2)
    shift = round((0.04 + 0.025 * probe.unexplained) * min(model.input_shape[:2]))
    # A short training has no time to learn from turned pictures.
    wanted = Augmentation(shift=shift, flip="both", turn=epochs >= _EPOCHS_FOR_STRONG_CHANGES)
    return Recipe(
        model,
        epochs=epochs,
        # Near the square root of the count, so that few pictures still make many steps.
        batch_size=min(max(2 ** (len(train).bit_length() // 2), 16), 256),
        optimizer=_muon(model),
        lr=0.02,
        augment=probe.harmless(wanted) if options.augment is True else Augmentation(),
        class_weights=class_weights(train, probe.task),
    )


def _network(shape: Shape, outputs: int, widths: Widths) -> list[nn.Layer]:
    """Stages that each halve the picture, down to a side of 3 to 5. Small ones are halved late."""
    halvings = [(side // 3).bit_length() - 1 for side in shape[:2]]
    early = [(16, 32)] if max(halvings) <= 3 else [(32,)] * (max(halvings) - 2)
    stages = [*early, widths.middle, widths.late]
    layers: list[nn.Layer] = []
    for number, (*others, last) in enumerate(stages):
        for filters in others:
            layers += _unit(filters)
        layers += _unit(last, *(2 if count >= len(stages) - number else 1 for count in halvings))
    return [*layers, *_unit(widths.last), nn.Dropout(0.2), nn.Dense(outputs, init="zeros")]


def _unit(filters: int, down: int = 1, across: int = 1) -> list[nn.Layer]:
    """Pooling comes before the batch norm, which then has a quarter of the work."""
    pool = [nn.MaxPool((down, across))] if down * across > 1 else []
    conv = nn.Conv(filters, 3, bias=False, init="small")
    return [conv, *pool, nn.BatchNorm(momentum=0.8, activation="hard_swish")]


def _muon(model: Model) -> nn.Optimizer:
    """The head follows AdamW, whose effect on a score grows with the number of features."""
    head = model.architecture.head.name
    return nn.Muon(
        momentum=0.8,
        iterations=3,
        weight_decay=0.2,
        decay_vectors=False,
        adam_for=[head],
        lr_multipliers={head: 128 / max(model.architecture.structure.layers[head].input.size, 128)},
    )


def _sides(survey: Survey, arch: str | None) -> tuple[int, int]:
    own = survey.height, survey.width
    largest = max(SMALL_SIDE, ARCHITECTURES[arch].input_shape[0] if arch else 0)
    height, width = own if side_of(own) <= largest else resized(own, largest, 8)
    least = _SMALLEST_FOR_ARCHITECTURES if arch else 1
    return max(height, least), max(width, least)
