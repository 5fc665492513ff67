"""Training from random weights. docs/recipes.md has the measurements behind the numbers."""

from __future__ import annotations

from typing import NamedTuple

from convolt import nn
from convolt.data import Augmentation, Part, PixelFormat, ResizeRule, Survey, pixel_statistics
from convolt.graph import Shape
from convolt.model import Model
from convolt.recipes.options import Options
from convolt.recipes.probes import mirroring_is_harmless, neighbour_error, shifting_is_harmless
from convolt.recipes.recipe import SMALL_SIDE, Approach, Recipe, class_weights, resized, side_of
from convolt.zoo import ARCHITECTURES

_SMALLEST_FOR_ARCHITECTURES = 16
_FULL_COUNT = 60_000


class Effort(NamedTuple):
    neighbour_error: float
    """The most that data of this difficulty has."""
    middle: tuple[int, ...]
    late: tuple[int, ...]
    last: int
    """With `middle` and `late`, the filters of the convolutions on the three smallest maps."""
    epochs: int
    """For `_FULL_COUNT` pictures."""
    shift: float


_EFFORTS = (
    Effort(0.17, (32, 32), (64,), 128, epochs=3, shift=0.04),
    Effort(0.40, (32, 32), (64,), 128, epochs=7, shift=0.04),
    Effort(1.00, (64, 64), (128, 128), 256, epochs=5, shift=0.06),
)


class Scratch(Approach):
    def __init__(self, survey: Survey, options: Options) -> None:
        self.options, self.rule = options, ResizeRule()
        self.shape = (*(options.sides or _sides(survey, options.arch)), survey.channels)
        self.description = f"Training {options.arch or 'a small network'} from scratch"

    def recipe(self, train: Part, pixels: PixelFormat) -> Recipe:
        arch, classes = self.options.arch, len(train.classes)
        effort = effort_for(train)
        model = Model(
            ARCHITECTURES[arch].layers(classes) if arch else _network(self.shape, classes, effort),
            self.shape,
            loss=nn.CrossEntropy(label_smoothing=0.05),
            seed=self.options.seed,
            classes=train.classes,
            resize=self.rule if pixels.has_white else None,
            normalization=nn.Normalization(*pixel_statistics(train.pictures)),
            **self.options.placement,
        )
        model.pixels = pixels
        return small_recipe(model, train, effort)


def effort_for(train: Part) -> Effort:
    error = neighbour_error(train)
    return next(effort for effort in _EFFORTS if error <= effort.neighbour_error)


def small_recipe(model: Model, train: Part, effort: Effort) -> Recipe:
    """How to train every layer of a network for small pictures."""
    shift = round(effort.shift * min(model.input_shape[:2])) if shifting_is_harmless(train) else 0
    return Recipe(
        model,
        epochs=min(max(round(effort.epochs * (_FULL_COUNT / len(train)) ** 0.5), 2), 100),
        # Near the square root of the count, so that few pictures still make many steps.
        batch_size=min(max(2 ** (len(train).bit_length() // 2), 16), 256),
        optimizer=_muon(model),
        lr=0.02,
        augment=Augmentation(shift=shift, flip=mirroring_is_harmless(train)),
        class_weights=class_weights(train),
    )


def _network(shape: Shape, classes: int, effort: Effort) -> list[nn.Layer]:
    """Stages that each halve the picture, down to a side of 3 to 5. Small ones are halved late."""
    halvings = [(side // 3).bit_length() - 1 for side in shape[:2]]
    early = [(16, 32)] if max(halvings) <= 3 else [(32,)] * (max(halvings) - 2)
    stages = [*early, effort.middle, effort.late]
    layers: list[nn.Layer] = []
    for number, (*others, last) in enumerate(stages):
        for filters in others:
            layers += _unit(filters)
        layers += _unit(last, *(2 if count >= len(stages) - number else 1 for count in halvings))
    return [*layers, *_unit(effort.last), nn.Dropout(0.2), nn.Dense(classes, init="zeros")]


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
