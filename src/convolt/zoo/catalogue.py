"""The networks that have a name, and the models made from them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from convolt.data.pixels import PixelFormat
from convolt.data.resizing import ResizeRule
from convolt.errors import choice, invalid, whole
from convolt.graph import Shape
from convolt.graph.shapes import resized
from convolt.model import Model
from convolt.model.model import PathLike
from convolt.nn import Input, Layer, NoHead, PixelCrossEntropy
from convolt.nn.inputs import sample_shape
from convolt.tasks.labels import Label
from convolt.zoo import channels, convnext, dinov2, imagenet, small, unet
from convolt.zoo.weights import download, read_weights

_USUAL_SHAPE = 224, 224, 3
_DEEPEST_UNET = 10


@dataclass(frozen=True)
class Blueprint:
    """A function from the number of classes to layers, and the data that it was designed for."""

    layers: Callable[[int], list[Layer]]
    input_shape: Shape = _USUAL_SHAPE
    classes: int = 1000


@dataclass(frozen=True)
class Release:
    """Published weights. `keep` is the share of a picture's centre that they were scored on."""

    repository: str
    keep: float
    licence: str = "Apache-2.0"
    layers: Callable[[], list[Layer]] | None = None
    """For a network that is of use only with these weights, and so is not in `ARCHITECTURES`."""
    stored_names: Mapping[str, str] | None = None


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
    "convnext_tiny": Release(
        "timm/convnext_tiny.fb_in22k_ft_in1k",
        0.875,
        layers=convnext.tiny,
        stored_names=convnext.STORED_NAMES,
    ),
    "dinov2_small": Release(
        "facebook/dinov2-small", 0.875, layers=dinov2.small, stored_names=dinov2.STORED_NAMES
    ),
}


def build(
    name: str,
    input_shape: Sequence[int] | None = None,
    classes: int | Iterable[Label] | None = None,
    **options: Any,
) -> Model:
    """An untrained model. `classes` is their number or their labels; `options` go to `Model`.

    A "unet" gives each pixel a class, and takes these options too:
        encoder: a pretrained network's name, or a model. Its weights and normalization are kept.
        weights: a local copy of that network's file.
        depth: how many times the encoder halves the picture.
        width: the channels at full size. They double with each halving.
    """
    name = choice("the architecture", name, [*ARCHITECTURES, "unet"])
    if isinstance(classes, Iterable):
        options["classes"] = list(classes)
        classes = len(options["classes"])
    usual = ARCHITECTURES.get(name)
    count = (usual.classes if usual else 2) if classes is None else whole("classes", classes)
    shape = (usual.input_shape if usual else _USUAL_SHAPE) if input_shape is None else input_shape
    return Model(usual.layers(count), shape, **options) if usual else _unet(shape, count, **options)


def _unet(
    shape: Sequence[int],
    classes: int,
    /,
    *,
    encoder: str | Model | None = None,
    weights: PathLike | None = None,
    depth: int = 4,
    width: int = 16,
    **options: Any,
) -> Model:
    depth, width, x = whole("unet: depth", depth), whole("unet: width", width), Input(shape)
    if depth > _DEEPEST_UNET:
        raise invalid("unet: depth", depth, f"at most {_DEEPEST_UNET}")
    if weights is not None and not isinstance(encoder, str):
        raise ValueError("unet: weights are those of a pretrained encoder, so name one")
    if "task" not in options:  # One number for each pixel, as in denoising, is a regression.
        options.setdefault("loss", PixelCrossEntropy() if classes > 1 else "mse")
    if encoder is None:
        layers = unet.plain_encoder(depth, width)
        return Model(x, unet.unet(x, layers, classes, depth, width), **options)
    if not isinstance(encoder, Model):
        encoder = pretrained(encoder, weights, input_shape=shape)
    scores = unet.unet(x, unet.encoder_of(encoder.architecture), classes, depth, width)
    model = Model(x, scores, **{"normalization": encoder.normalization} | options)
    own = model.architecture.structure.weights
    kept = [name for name in own if not name.startswith(("decoder", "head."))]
    model.set_weights(encoder.state.engine.read(kept))
    model.pixels, model.notes = encoder.pixels, copy.deepcopy(encoder.notes)
    return model


def pretrained(
    name: str,
    weights: PathLike | None = None,
    *,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Model:
    """A trained network. `weights` is a local copy of the published file; else it is downloaded.

    `input_shape` may have any number of channels.
    """
    name = choice("the pretrained model", name, PRETRAINED)
    release = PRETRAINED[name]
    shape = sample_shape("input_shape", _USUAL_SHAPE if input_shape is None else input_shape)
    classes = (files(__package__) / "imagenet_classes.txt").read_text("utf-8").splitlines()
    layers = release.layers() if release.layers else ARCHITECTURES[name].layers(len(classes))
    usual: dict[str, Any] = {
        "resize": ResizeRule("crop", "bicubic", release.keep),
        "normalization": channels.normalization_for(shape[-1]),
        **({"loss": "mse"} if isinstance(layers[-1], NoHead) else {"classes": classes}),
    }
    model = Model(layers, shape, **usual | options)
    model.pixels = PixelFormat()

    shapes = {key: x.value.shape for key, x in model.architecture.structure.weights.items()}
    first = next(iter(shapes))
    shapes[first] = resized(shapes[first], 2, 3)
    path = download(release.repository) if weights is None else Path(weights)
    stored = read_weights(path, shapes, name, release.stored_names)
    model.set_weights(channels.adapted(stored, first, shape[-1]))
    if weights is None:
        model.notes["pretrained"] = {"weights": release.repository, "licence": release.licence}
    return model
