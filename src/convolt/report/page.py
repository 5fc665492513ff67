"""The report: one HTML file that needs no other, and runs no script."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from PIL import Image

from convolt.display.text import printable, shortened
from convolt.report import confusions, plots, tiles
from convolt.report.heat import grad_cam, spatial_layers
from convolt.report.predictions import classes_of
from convolt.storage import replacing

if TYPE_CHECKING:
    from convolt.graph import Array
    from convolt.model import Model
    from convolt.training.metrics import Evaluation

_MISTAKES = 20
_SUCCESSES = 10
_PAIRS = 10
_THUMBNAIL = (192, 192)


@dataclass(frozen=True)
class Example:
    """One picture with the model's answer. `picture` and `heat` are data URLs."""

    file: str
    truth: object
    predicted: object
    probability: float
    picture: str
    heat: str | None

    @property
    def wrong(self) -> bool:
        return self.predicted != self.truth


def write_report(
    path: str | os.PathLike[str],
    model: Model,
    pictures: Array,
    evaluation: Evaluation,
    *,
    files: Sequence[str] = (),
    title: str = "Model report",
    notes: Sequence[str] = (),
) -> None:
    """`evaluation` is what `model.evaluate` gave for these pictures, and `files` names them."""
    pictures = model.inputs(pictures)
    if len(pictures) != evaluation.count or len(files) not in (0, len(pictures)):
        raise ValueError(
            f"the evaluation is of {evaluation.count} pictures, but there are "
            f"{len(pictures)} pictures and {len(files)} file names"
        )
    confusion, names = evaluation.confusion, classes_of(model).tolist()
    named, shares = confusions.named_classes(confusion), confusions.row_shares(confusion)
    overview = colormaps["Blues"](confusions.overview(confusion) ** 0.4)[..., :3]
    examples = _examples(model, pictures, evaluation, files)
    filters = tiles.filter_tiles(model)
    columns = (names, evaluation.precision, evaluation.recall, evaluation.f1, evaluation.support)
    page = _template().render(
        title=title,
        notes=notes,
        evaluation=evaluation,
        names=names,
        curves=_curves(model),
        confusion=confusion,
        shares=shares,
        named=named,
        overview=len(named) < len(names) and _url(overview),
        pairs=confusions.commonest_mistakes(confusion)[:_PAIRS],
        scores=sorted(zip(*columns, strict=True), key=lambda row: (not row[4], row[3])),
        mistakes=[example for example in examples if example.wrong],
        successes=[example for example in examples if not example.wrong],
        filters=filters is not None and _url(tiles.mosaic(filters)),
    )
    with replacing(Path(path)) as temporary:
        temporary.write_text(page, "utf-8")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("convolt.report", "."),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shortened"] = shortened
    return environment.get_template("page.html.jinja")


def _curves(model: Model) -> dict[str, str]:
    return {
        score: _data_url("svg+xml", plots.learning_curves(model.history, [score]).encoded("svg"))
        for score in plots.SCORES
        if model.history and score in model.history
    }


def _examples(
    model: Model, pictures: Array, evaluation: Evaluation, files: Sequence[str]
) -> list[Example]:
    """The most confident mistakes, then right answers from each class in turn."""
    truth, predicted = evaluation.truth, evaluation.predicted
    confidence = evaluation.probabilities.max(1)
    order = np.argsort(-confidence, kind="stable")
    wrong = order[truth[order] != predicted[order]]
    right = order[truth[order] == predicted[order]]
    by_class = right[np.argsort(truth[right], kind="stable")]
    turn = np.arange(len(by_class)) - np.searchsorted(truth[by_class], truth[by_class])
    rows = np.r_[wrong[:_MISTAKES], by_class[np.argsort(turn, kind="stable")][:_SUCCESSES]]

    heats = grad_cam(model, pictures[rows], predicted[rows]) if spatial_layers(model) else None
    names = classes_of(model)
    return [
        Example(
            files[row] if len(files) else f"picture {row}",
            names[truth[row]],
            names[predicted[row]],
            confidence[row],
            _thumbnail(tiles.as_rgb(pictures[row])),
            None if heats is None else _thumbnail(tiles.with_heat(pictures[row], heats[place])),
        )
        for place, row in enumerate(rows)
    ]


def _thumbnail(rgb: Array) -> str:
    """Small pictures keep every pixel. Photos are shrunk and compressed, to keep the page small."""
    return _url(rgb, "png" if max(rgb.shape) <= 64 else "jpeg")


def _url(rgb: Array, file_format: str = "png") -> str:
    image = Image.fromarray(np.rint(rgb * 255).astype(np.uint8))
    if file_format == "jpeg":
        image.thumbnail(_THUMBNAIL)
    buffer = io.BytesIO()
    image.save(buffer, file_format)
    return _data_url(file_format, buffer.getvalue())


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
