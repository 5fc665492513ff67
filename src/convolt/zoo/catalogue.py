"""The networks that have a name, and the models made from them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from convolt.data.pixels import PixelFormat
from convolt.data.resizing import ResizeRule
from convolt.errors import choice, whole
from convolt.graph import Shape
from convolt.model import Model
from convolt.nn import Layer, Normalization
from convolt.tasks.labels import Label
from convolt.zoo import imagenet, small
from convolt.zoo.weights import download, read_weights


@dataclass(frozen=True)
class Blueprint:
    """A function from the number of classes to layers, and the data that it was designed for."""

    layers: Callable[[int], list[Layer]]
    input_shape: Shape = (224, 224, 3)
    classes: int = 1000


@dataclass(frozen=True)
class Release:
    """Published weights. `keep` is the share of a picture's centre that they were scored on."""

    repository: str
    keep: float
    licence: str = "Apache-2.0"


ARCHITECTURES = {
    "minimal": Blueprint(small.minimal, (28, 28, 1), 10),
    "convnet": Blueprint(small.convnet, (28, 28, 1), 10),
    "vgg": Blueprint(small.vgg, (32, 32, 3), 10),
    "resnet9": Blueprint(small.resnet9, (32, 32, 3), 10),
    "resnet18": Blueprint(partial(imagenet.resnet, depths=(2, 2, 2, 2))),
    "resnet34": Blueprint(partial(imagenet.resnet, depths=(3, 4, 6, 3))),
    "resnet50": Blueprint(partial(imagenet.resnet, depths=(3, 4, 6, 3), bottleneck=True)),
    "mobilenetv3_large_100": Blueprint(imagenet.mobilenetv3_large_100),
    "efficientnet_b0": Blueprint(imagenet.efficientnet_b0),
}

PRETRAINED = {
    "resnet18": Release("timm/resnet18.a1_in1k", 0.95),
    "resnet34": Release("timm/resnet34.a1_in1k", 0.95),
    "resnet50": Release("timm/resnet50.a1_in1k", 0.95),
    "mobilenetv3_large_100": Release("timm/mobilenetv3_large_100.ra_in1k", 0.875),
    "efficientnet_b0": Release("timm/efficientnet_b0.ra_in1k", 0.875),
}


def build(
    name: str,
    input_shape: Sequence[int] | None = None,
    classes: int | Iterable[Label] | None = None,
    **options: Any,
) -> Model:
    """An untrained model. `classes` is their number or their labels; `options` go to `Model`."""
    blueprint = ARCHITECTURES[choice("the architecture", name, ARCHITECTURES)]
    if isinstance(classes, Iterable):
        options["classes"] = list(classes)
        classes = len(options["classes"])
    count = blueprint.classes if classes is None else whole("classes", classes)
    shape = blueprint.input_shape if input_shape is None else input_shape
    return Model(blueprint.layers(count), shape, **options)


def pretrained(
    name: str,
    weights: str | os.PathLike[str] | None = None,
    *,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Model:
    """An ImageNet classifier. `weights` is a local copy of timm's file; else it is downloaded."""
    name = choice("the pretrained model", name, PRETRAINED)
    release = PRETRAINED[name]
    path = download(release.repository) if weights is None else Path(weights)
    model = build(
        name,
        input_shape,
        (files(__package__) / "imagenet_classes.txt").read_text("utf-8").splitlines(),
        normalization=Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
        resize=ResizeRule("crop", "bicubic", release.keep),
        **options,
    )
    model.pixels = PixelFormat()
    shapes = {key: x.value.shape for key, x in model.architecture.structure.weights.items()}
    model.set_weights(read_weights(path, shapes, name))
    if weights is None:
        model.notes["pretrained"] = {"weights": release.repository, "licence": release.licence}
    return model
