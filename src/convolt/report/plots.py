"""Matplotlib figures of what a model has learned."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from convolt.data.decoding import read_pictures
from convolt.data.pictures import plain, read_image
from convolt.data.pixels import UNDECIDED
from convolt.data.resizing import ResizeRule
from convolt.display.text import shortened
from convolt.errors import choice
from convolt.model.maps import Maps
from convolt.report import tiles
from convolt.report.confusions import named_classes, row_shares
from convolt.report.figures import Figure, literal
from convolt.report.heat import grad_cam, onto_picture, spatial_layers
from convolt.report.predictions import task_with_names
from convolt.tasks.classification import ClassificationEvaluation
from convolt.tasks.evaluation import title_of
from convolt.tasks.exhibits import Chart, Scatter

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

    from convolt.data.resizing import Picture
    from convolt.graph import Array
    from convolt.model import Model
    from convolt.tasks import Evaluation
    from convolt.training.history import History

_SHOWN_SIDE = 600
_MOST_POINTS, _MOST_DOTS = 400, 2000


def training_scores(history: History) -> list[str]:
    return [score for score in history[0] if not score.startswith("validation_")]


def learning_curves(history: History | None, scores: Sequence[str] | None = None) -> Figure:
    """Each score by epoch, in training and in validation."""
    if not history:
        raise ValueError("there is no history to plot: the model has not been trained")
    scores = [score for score in scores or training_scores(history) if score in history]
    figure = Figure((5 * len(scores), 2.4))
    for place, score in enumerate(scores, 1):
        axes = figure.add_subplot(1, len(scores), place, xlabel="epoch", ylabel=title_of(score))
        for part, name in (("training", score), ("validation", f"validation_{score}")):
            if name in history:
                marker = "o" if len(history) <= 50 else ""
                axes.plot(
                    range(1, len(history) + 1), history[name], marker=marker, ms=3, label=part
                )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        if score.endswith(("accuracy", "iou", "f1")):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    return figure


def curves(evaluation: Evaluation) -> Figure:
    """An evaluation's charts: ROC, precision and recall, reliability, or predicted and true."""
    charts = [one for one in evaluation.exhibits() if isinstance(one, Chart | Scatter)]
    figure = Figure((3.8 * max(len(charts), 1), 3.8))
    for place, one in enumerate(charts, 1):
        axes = figure.add_subplot(1, len(charts), place)
        axes.set_title(one.title, **literal())
        lines = draw(one, axes)
        for text in axes.legend(lines.values(), lines, fontsize=8).get_texts() if lines else ():
            text.set(**literal())
    return figure


def draw(chart: Chart | Scatter, axes: Axes) -> dict[str, Line2D]:
    """Gives the lines that have labels."""
    axes.spines[["top", "right"]].set_visible(False)
    if isinstance(chart, Scatter):
        _scatter(chart, axes)
        return {}
    if chart.diagonal:
        axes.plot([0, 1], [0, 1], color="0.75", linestyle="--", linewidth=1)
    lines = {}
    for label, x, y in chart.curves:
        points = np.unique(np.linspace(0, len(x) - 1, _MOST_POINTS).round().astype(int))
        (lines[label],) = axes.plot(x[points], y[points], marker="o" if len(x) <= 12 else "", ms=3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=chart.axes[0], ylabel=chart.axes[1], xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return {label: line for label, line in lines.items() if label}


def _scatter(chart: Scatter, axes: Axes) -> None:
    ends = np.quantile([chart.true, chart.predicted], [0, 1])
    axes.fill_between(ends, ends - chart.margin, ends + chart.margin, color="0.92", linewidth=0)
    axes.plot(ends, ends, color="0.6", linestyle="--", linewidth=1)
    step = -(-len(chart.true) // _MOST_DOTS)
    axes.plot(chart.true[::step], chart.predicted[::step], "o", ms=3, mew=0, alpha=0.6)
    axes.set(xlabel="true", ylabel="predicted")


def confusion(evaluation: Evaluation) -> Figure:
    """The confusion matrix, shaded by share of the true class. Of many, the most confused."""
    if not isinstance(evaluation, ClassificationEvaluation):
        raise ValueError("a confusion matrix is for models that give each sample one class")
    counts = evaluation.confusion
    named = named_classes(counts)
    shares = row_shares(counts)[np.ix_(named, named)]
    figure = Figure((3.5 + 0.35 * len(named),) * 2)
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.imshow(shares, "Blues", vmin=0, vmax=1)
    names = [shortened(name) for name in np.asarray(evaluation.classes)[named]]
    axes.set_xticks(range(len(named)), names, rotation=45, ha="right", **literal())
    axes.set_yticks(range(len(named)), names, **literal())
    for row, column in np.argwhere(shares):
        colour = "white" if shares[row, column] > 0.6 else "black"
        count = counts[named[row], named[column]]
        axes.text(column, row, str(count), color=colour, size=8, ha="center", va="center")
    if len(named) < len(counts):
        axes.set_title(f"The {len(named)} most confused of {len(counts):,} classes")
    return figure


def filters(model: Model) -> Figure:
    """The first convolution's filters."""
    found = tiles.filter_tiles(model)
    if found is None:
        raise ValueError("the model has no convolution, and so no filters")
    return _column({"first-layer filters": tiles.mosaic(found)})


def feature_maps(model: Model, picture: Picture, layers: Sequence[str] | None = None) -> Figure:
    """What each layer makes of a picture: a tile for each channel, brighter where it responds."""
    outputs = model.activations(_as_input(model, picture))
    spatial = [name for name, output in outputs.items() if output.ndim == 4]
    panels = {}
    for given in layers or spatial_layers(model):
        name = choice("the layer", given, spatial)
        features = outputs[name][0]
        found = tiles.feature_tiles(features)
        title = f"{name}: {'×'.join(map(str, features.shape))}"
        if len(found) < features.shape[2]:
            title += f", the first {len(found)} channels"
        panels[title] = tiles.mosaic(found)
    if not panels:
        raise ValueError("the model has no layer whose output has rows and columns, such as Conv")
    return _column(panels)


def heat_map(
    model: Model, picture: Picture, label: object = None, layer: str | None = None
) -> Figure:
    """A picture beside its Grad-CAM heat map, for a class or else for the model's own answer."""
    if Maps.of(model):
        raise ValueError("a mask shows where by itself: use predict with -o FOLDER --overlays")
    task, inputs = task_with_names(model), _as_input(model, picture)
    names = list(map(str, task.names))
    (values,) = answers = model.inference.answers(task, model(inputs)).reshape(1, -1)
    target = 0 if task.measures else task.ranked(answers)[0, 0]
    if label is not None:
        target = names.index(choice("the label", str(label), names))
    (heat,) = grad_cam(model, inputs, np.array([target]), layer)

    pixels = pixels_of(picture)
    zoom = _SHOWN_SIDE / max(pixels.shape[:2])
    height, width = (math.ceil(side * min(zoom, 1)) for side in pixels.shape[:2])
    shown = ResizeRule().apply(pixels, (height, width, pixels.shape[2]))
    shown = shown.repeat(math.ceil(zoom), 0).repeat(math.ceil(zoom), 1)
    heated = tiles.with_heat(shown, onto_picture(heat, model, pixels.shape, shown.shape))

    figure = Figure((9, 0.5 + 4.5 * min(height / width, 1.3)))
    _show(figure.add_subplot(1, 2, 1), tiles.as_rgb(shown), "")
    title = f"{shortened(names[target], 32)}: {values[target]:{'.5g' if task.measures else '.1%'}}"
    _show(figure.add_subplot(1, 2, 2), heated, title)
    return figure


def gallery(pictures: Array, captions: Sequence[object] = (), columns: int = 8) -> Figure:
    """A batch of pictures in a grid."""
    columns = min(columns, len(pictures))
    rows = math.ceil(len(pictures) / columns)
    figure = Figure((1.4 * columns, 1.55 * rows))
    for index, picture in enumerate(pictures):
        caption = shortened(captions[index], 16) if len(captions) else ""
        _show(figure.add_subplot(rows, columns, index + 1), tiles.as_rgb(picture), caption, 8)
    return figure


def _as_input(model: Model, picture: Picture) -> Array:
    if len(model.description.inputs) > 1:
        raise ValueError("the model has several inputs, so one picture is not enough to run it")
    return read_pictures(
        [picture], model.input_shape, model.resize, pixels=model.pixels or UNDECIDED
    )


def pixels_of(picture: Picture) -> Array:
    if isinstance(picture, np.ndarray):
        return np.atleast_3d(picture)
    if isinstance(picture, Image.Image):
        return np.atleast_3d(np.asarray(plain(picture)))
    return read_image(picture)


def _show(axes: Axes, picture: Array, title: str, size: int = 11) -> None:
    axes.imshow(picture)
    axes.set_title(title, size=size, **literal())
    axes.set_axis_off()


def _column(panels: dict[str, Array]) -> Figure:
    """Pictures of one width, each below its title."""
    heights = [10 * picture.shape[0] / picture.shape[1] for picture in panels.values()]
    figure = Figure((10.1, sum(heights) + 0.4 * len(panels)))
    grid = figure.add_gridspec(len(panels), height_ratios=heights)
    for place, (title, picture) in enumerate(panels.items()):
        _show(figure.add_subplot(grid[place]), picture, title)
    return figure
