"""Grad-CAM: where in a picture a model found the evidence for a class."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from convolt import graph, nn
from convolt.errors import choice
from convolt.graph import Value
from convolt.graph.pooling import Pool
from convolt.graph.products import Conv
from convolt.training.engine import rows_of

if TYPE_CHECKING:
    from convolt.graph import Array
    from convolt.model import Model

_FINE_ENOUGH_POOLED, _FINE_ENOUGH_FLATTENED = 4, 10
"""A grid with fewer cells than this along a side says too little about where.

Without global pooling, a head may read the evidence from any cell that sees it, however far off.
"""


def spatial_layers(model: Model) -> list[str]:
    """The layers whose output still has rows and columns, without those inside such a layer."""
    found: list[str] = []
    for name, layer in model.architecture.structure.layers.items():
        if _area(layer.output) > 1 and not (found and nn.is_within(name, found[-1])):
            found.append(name)
    return found


def grad_cam(model: Model, pictures: Array, targets: Array, layer: str | None = None) -> Array:
    """For each of a batch of inputs, a map from 0 to 1 of the evidence for its target output.

    The maps have the input's height and width. A cell's evidence is its features times the
    gradient of the target's score. Under global average pooling that gradient is the same in
    every cell, and this is Grad-CAM as first published. Under other heads it is not, and
    averaging it would smear the heat, so each cell keeps its own.
    """
    samples = model.preprocessing.tables(pictures)
    trace = model.architecture.trace(rows_of(samples))
    spatial = {name: value for name, value in trace.activations.items() if _area(value) > 1}

    outputs = trace.output.size
    scores = graph.reshape(trace.output, (graph.BATCH, outputs)) * graph.rows(
        "class/weights", [outputs]
    )
    if layer or not (maps := _pooled_maps(trace, scores)):
        features = spatial[choice("the layer", layer or _last_fine_layer(model), spatial)]
        maps = [(features, features * graph.gradients(scores, [features])[0])]
    program = graph.Program({f"map{n}": graph.reduce_sum(x, 3) for n, (_, x) in enumerate(maps)})

    # What raises every class alike is evidence for none, so a score counts against the mean.
    weights = (np.arange(outputs) == targets[:, None]) - model.description.tasks[
        0
    ].has_rivals / outputs
    tables = {**samples, "class/weights": weights.astype(np.float32)}
    heat = np.zeros((len(pictures), *model.input_shape[:2]))
    for (features, _), evidence in zip(maps, model.run(program, tables).values(), strict=True):
        cells = np.pad(evidence.clip(0), ((0, 0), (1, 1), (1, 1)))
        places = (_places(features, axis, model.input_shape[axis]) for axis in (0, 1))
        heat += _resampled(cells, *places)
    peaks = heat.max((1, 2), keepdims=True)
    scaled: Array = heat / np.where(peaks > 0, peaks, 1)
    return scaled


def onto_picture(heat: Array, model: Model, original: graph.Shape, shown: graph.Shape) -> Array:
    """Undo the model's resize rule: a map over the input, moved onto the picture it came from.

    The picture has the shape `original`, and is shown at the shape `shown`. What the rule cut
    off gets no heat.
    """
    taken, filled = model.resize.boxes(original, model.input_shape)
    places, inside = [], []
    for axis in (0, 1):
        (start, stop), landing = taken[1 - axis :: 2], filled[1 - axis :: 2]
        middles = (np.arange(shown[axis]) + 0.5) * original[axis] / shown[axis]
        places.append(np.interp(middles, (start, stop), landing) - 0.5)
        inside.append((start <= middles) & (middles <= stop))
    moved: Array = _resampled(heat, *places) * np.outer(*inside)
    return moved


def _pooled_maps(trace: nn.Trace, scores: Value) -> list[tuple[Value, Value]]:
    """For a head on several networks: each map that is pooled, and its evidence in each channel.

    A cell is judged as the head judges the map's mean and its class token. The gradient itself
    would lie on the few cells that hold the extremes.
    """
    found, tokens = [], list[Value]()
    for one in trace.layers.values():
        if isinstance(one.layer, nn.ClassToken):
            tokens = [one.output]
        elif isinstance(one.layer, nn.StatisticsPool) and _area(x := one.input):
            slopes, channels, tokens = (
                graph.gradients(scores, [one.output, *tokens]),
                x.shape[3],
                [],
            )
            first, *others = (graph.narrow(slope, 1, 0, channels) for slope in slopes)
            slope = graph.reshape(sum(others, first), (graph.BATCH, 1, 1, channels))
            found.append((x, (x - graph.reduce_mean(x, (1, 2), keepdims=True)) * slope))
    return found


def _last_fine_layer(model: Model) -> str:
    names = spatial_layers(model)
    if not names:
        raise ValueError("a heat map needs a layer whose output has rows and columns, such as Conv")
    pooled = any(isinstance(one, nn.GlobalAvgPool | nn.GlobalMaxPool) for one in model.layers)
    enough = _FINE_ENOUGH_POOLED if pooled else _FINE_ENOUGH_FLATTENED

    def merit(name: str) -> tuple[int, bool]:
        traced = model.architecture.structure.layers[name]
        # Before its activation, a convolution's zero does not mean that it found nothing.
        is_linear = isinstance(traced.layer, nn.Conv) and not traced.layer.activation
        return min(*traced.output.shape[1:3], enough), not is_linear

    return max(reversed(names), key=merit)


def _area(value: Value) -> int:
    return value.shape[1] * value.shape[2] if value.batched and value.ndim == 4 else 0


def _places(features: Value, axis: int, pixels: int) -> Array:
    """For each of the input's pixels along an axis, its place among the features' cells.

    The count includes an empty cell at each end, toward which the heat fades. Strided and unpadded
    windows shift the cells' centres, so these are followed back through the graph.
    """
    cells = np.arange(features.shape[axis + 1] + 2)
    node, centres = features, cells - 0.5
    while sources := [source for source in node.inputs if _area(source)]:
        source = max(sources, key=_area)
        if isinstance(node.op, Conv | Pool):
            window = node.op.window
            starts = (centres - 0.5) * window.stride[axis] - window.padding[axis][0]
            centres = starts + window.span(axis) / 2
        else:
            centres = centres * source.shape[axis + 1] / node.shape[axis + 1]
        node = source
    centres = centres * pixels / node.shape[axis + 1]
    return np.asarray(np.interp(np.arange(pixels) + 0.5, centres, cells))


def _resampled(maps: Array, rows: Array, columns: Array) -> Array:
    """Maps read at fractional rows and columns, by linear interpolation."""
    for axis, places in ((-2, rows), (-1, columns)):
        indices = np.arange(maps.shape[axis])
        maps = np.apply_along_axis(partial(np.interp, places, indices), axis, maps)
    return maps
