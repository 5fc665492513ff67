"""Training from random weights. docs/recipes.md has the measurements behind the numbers."""

from __future__ import annotations

from convolt import nn
from convolt.data import Augmentation, Dataset, ResizeRule, Survey, pixel_statistics
from convolt.graph import Shape
from convolt.model import Model
from convolt.recipes.options import Options
from convolt.recipes.probes import mirroring_is_harmless, neighbour_error
from convolt.recipes.recipe import Approach, Recipe, batch_size_for, resized, side_of
from convolt.training.inputs import Normalization
from convolt.zoo import ARCHITECTURES

SMALL_SIDE = 64
_SMALLEST_FOR_ARCHITECTURES = 16


class Scratch(Approach):
    def __init__(self, survey: Survey, options: Options) -> None:
        self.options, self.rule = options, ResizeRule()
        self.shape = (*(options.size or _size(survey, options.arch)), survey.channels)
        self.description = f"Training {options.arch or 'a small network'} from scratch"

    def recipe(self, data: Dataset) -> Recipe:
        options, train, classes = self.options, data.train, len(data.classes)
        arch = options.arch
        model = Model(
            ARCHITECTURES[arch].layers(classes) if arch else network(data.shape, classes),
            data.shape,
            loss=nn.CrossEntropy(label_smoothing=0.1),
            seed=options.seed,
            classes=data.classes,
            normalization=Normalization(*pixel_statistics(train.pictures)),
            **options.placement,
        )
        full_epochs = 3 if neighbour_error(train) < 0.18 else 6
        epochs = min(max(round(full_epochs * (60_000 / len(train)) ** 0.5), 2), 100)
        owners = [weight.layer for weight in model.structure.weights.values()]
        optimizer = nn.Muon(iterations=3, momentum=0.8, adam_for=[owners[-1]], decay_vectors=False)
        shift = min(data.shape[:2]) // 16
        augment = Augmentation(shift=shift, flip=mirroring_is_harmless(train))
        return Recipe(model, epochs, batch_size_for(len(train), 256), optimizer, 0.01, augment)


def network(shape: Shape, classes: int) -> list[nn.Layer]:
    layers: list[nn.Layer] = []
    height, width, _ = shape
    filters = 32
    while not layers or height * width > 16:
        pool = (min(height, 2), min(width, 2))
        layers += [nn.Conv(filters, 3, bias=False), nn.MaxPool(pool)]
        layers += [nn.BatchNorm(activation="relu")]
        height, width, filters = height // pool[0], width // pool[1], min(2 * filters, 256)
    return [*layers, nn.Dense(classes)]


def _size(survey: Survey, arch: str | None) -> tuple[int, int]:
    own = survey.height, survey.width
    largest = max(SMALL_SIDE, ARCHITECTURES[arch].input_shape[0] if arch else 0)
    height, width = own if side_of(own) <= largest else resized(own, largest, 8)
    least = _SMALLEST_FOR_ARCHITECTURES if arch else 1
    return max(height, least), max(width, least)
