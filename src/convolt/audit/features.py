"""Features of pictures that owe nothing to their labels, so that they can judge any label."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convolt.data import ResizeRule
from convolt.data.memory import allocate
from convolt.data.pictures import PathLike
from convolt.data.workers import resize_arrays
from convolt.graph import Array, Shape
from convolt.recipes.patch_filters import patch_filters
from convolt.zoo import pretrained

BACKBONE = "mobilenetv3_large_100"

_BACKBONE_SIDE = 160
"""Smaller pictures are enlarged to this area: ImageNet's networks miss small objects."""
_PATCH_PICTURE_SIDE = 64
_FILTERS_BESIDE, _FILTERS_ALONE = 48, 128
_PICTURES_AT_ONCE = 256


class Extractor(NamedTuple):
    compute: Callable[[Array], Array]
    weight: float
    """The standard deviation of all its features together, once they are joined with others."""


def extractors(
    pictures: Array, weights: PathLike | None, scratch: bool, seed: int, **placement: Any
) -> tuple[list[Extractor], str]:
    """The best extractors to be had, the main one first, and a sentence that names them."""
    chosen, source = [], "filters drawn from the pictures alone"
    if not scratch:
        try:
            chosen.append(_backbone(pictures.shape[1:], weights, **placement))
            source = f"{BACKBONE}, pretrained on ImageNet, and filters drawn from the pictures"
        except ConnectionError as error:
            advice = (
                "The audit goes on without them, and so finds less in photos. "
                "The options for these are --weights FILE and --scratch."
            )
            warnings.warn(f"{error} {advice}", stacklevel=3)
            source += ", since the pretrained weights could not be had"
    count = _FILTERS_BESIDE if chosen else _FILTERS_ALONE
    model = patch_filters(pictures, count, seed, _PATCH_PICTURE_SIDE, **placement)
    chosen.append(Extractor(lambda batch: np.sqrt(model(batch).clip(0)), 0.7))
    return chosen, f"Features come from {source}."


def _backbone(shape: Shape, weights: PathLike | None, **placement: Any) -> Extractor:
    """The pretrained network's `embed`. More channels than three are averaged into three bands."""
    factor = max(1, _BACKBONE_SIDE / math.sqrt(shape[0] * shape[1]))
    sides = [int(np.clip(round(side * factor), 32, 1024)) for side in shape[:2]]
    model = pretrained(BACKBONE, weights, input_shape=(*sides, 3), **placement)
    rule, channels = ResizeRule("stretch", "bicubic"), shape[2]
    bands = np.array_split(np.arange(max(channels, 3)) % channels, 3)

    def compute(pictures: Array) -> Array:
        if channels not in (1, 3):
            means = [pictures[..., band].mean(axis=3) for band in bands]
            pictures = np.stack(means, axis=3).astype(np.uint8)
        resized = resize_arrays(pictures, model.input_shape, rule, workers=placement["threads"])
        return model.embed(resized)

    return Extractor(compute, 1)


def extract(
    pictures: Array, extractors: list[Extractor], progress: Callable[[int, int], None]
) -> tuple[Array, Array]:
    """The features of all extractors side by side, and a view of the first one's."""
    first = [extractor.compute(pictures[:_PICTURES_AT_ONCE]) for extractor in extractors]
    edges = np.cumsum([part.shape[1] for part in first])
    features = allocate((len(pictures), edges[-1]), np.float32)
    views = np.split(features, edges[:-1], axis=1)
    for start in range(0, len(pictures), _PICTURES_AT_ONCE):
        rows = slice(start, start + _PICTURES_AT_ONCE)
        for view, extractor, known in zip(views, extractors, first, strict=True):
            view[rows] = extractor.compute(pictures[rows]) if start else known
        progress(min(rows.stop, len(pictures)), len(pictures))
    for view, extractor in zip(views, extractors, strict=True):
        sample = view[:: -(-len(view) // 2000)]
        view *= extractor.weight / (np.sqrt(sample.var(axis=0).sum()) or 1)
    return features, views[0]
