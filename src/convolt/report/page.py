"""The report: one HTML file that needs no other, and runs no script."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from convolt.data.resizing import Picture, ResizeRule
from convolt.display.text import printable, shortened
from convolt.model.maps import Maps, pictures_in
from convolt.report import confusions, plots, tiles
from convolt.report.figures import Figure
from convolt.report.heat import grad_cam, spatial_layers
from convolt.storage import replacing
from convolt.tasks.evaluation import title_of
from convolt.tasks.exhibits import Answer, Chart, Comparison, Confusion, Gallery, Ratings, Scatter

if TYPE_CHECKING:
    from convolt.graph import Array
    from convolt.model import Model
    from convolt.tasks import Evaluation

_PAIRS = 10
_THUMBNAIL, _COMPARED = 192, 384


class Card(NamedTuple):
    """One picture with some of the model's answers. `picture` and `heats` are data URLs."""

    file: str
    answers: Sequence[Answer]
    picture: str
    heats: list[str]


def write_report(
    path: str | os.PathLike[str],
    model: Model,
    pictures: Any,
    evaluation: Evaluation,
    *,
    files: Sequence[str] = (),
    title: str = "Model report",
    notes: Sequence[str] = (),
) -> None:
    """`evaluation` is what `model.evaluate` gave for these pictures, and `files` names them."""
    model.description.require_one_picture()
    pictures = pictures_in(pictures) if Maps.of(model) else model.inputs(pictures)
    if len(pictures) != evaluation.count or len(files) not in (0, len(pictures)):
        raise ValueError(
            f"the evaluation is of {evaluation.count} pictures, but there are "
            f"{len(pictures)} pictures and {len(files)} file names"
        )
    exhibits, filters = list(evaluation.exhibits()), tiles.filter_tiles(model)
    page = template().render(
        title=title,
        notes=notes,
        evaluation=evaluation,
        curves=_curves(model),
        confusions=[_matrix(x) for x in exhibits if isinstance(x, Confusion)],
        tables=[x for x in exhibits if isinstance(x, Ratings)],
        charts=[(x, *_chart(x)) for x in exhibits if isinstance(x, Chart | Scatter)],
        galleries=[
            (x, _cards(x, model, pictures, files)) for x in exhibits if isinstance(x, Gallery)
        ],
        comparisons=[_compared(x, pictures, files) for x in exhibits if isinstance(x, Comparison)],
        filters=filters is not None and _url(tiles.mosaic(filters)),
    )
    with replacing(Path(path)) as temporary:
        temporary.write_text(page, "utf-8")


def template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("convolt.report", "."),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shortened=shortened, titled=title_of)
    return environment.get_template("page.html.jinja")


def _curves(model: Model) -> dict[str, str]:
    scores = plots.training_scores(model.history) if model.history else []
    return {score: _drawing(plots.learning_curves(model.history, [score])) for score in scores}


def _chart(chart: Chart | Scatter) -> tuple[str, dict[str, str]]:
    """The drawing, and its curves' colours. Their names are left to the browser's fonts."""
    figure = Figure((3.8, 3.4))
    lines = plots.draw(chart, figure.add_subplot())
    return _drawing(figure), {label: to_hex(line.get_color()) for label, line in lines.items()}


def _matrix(confusion: Confusion) -> dict[str, object]:
    names, counts, of_pixels = confusion
    named = confusions.named_classes(counts)
    overview = colormaps["Blues"](confusions.overview(counts) ** 0.4)[..., :3]
    return {
        "names": names,
        "counts": counts,
        "of_pixels": of_pixels,
        "shares": confusions.row_shares(counts),
        "named": named,
        "overview": len(named) < len(names) and _url(overview),
        "pairs": confusions.commonest_mistakes(counts)[:_PAIRS],
    }


def _cards(gallery: Gallery, model: Model, pictures: Array, files: Sequence[str]) -> list[Card]:
    outputs = {
        row: [x.output for x in own if x.output is not None] for row, own in gallery.examples
    }
    asked = np.array([(row, output) for row, own in outputs.items() for output in own])
    has_heat = len(asked) and spatial_layers(model)
    heats: Iterator[Array] = iter(
        grad_cam(model, pictures[asked[:, 0]], asked[:, 1]) if has_heat else ()
    )
    return [
        Card(
            files[row] if len(files) else f"picture {row}",
            answers,
            thumbnail(tiles.as_rgb(pictures[row])),
            [
                thumbnail(tiles.with_heat(pictures[row], x))
                for x in islice(heats, len(outputs[row]))
            ],
        )
        for row, answers in gallery.examples
    ]


def _compared(
    comparison: Comparison, pictures: Sequence[Picture], files: Sequence[str]
) -> dict[str, object]:
    colours, cards = comparison.colours, []
    for row, caption, *masks in comparison.examples:
        pixels = plots.pixels_of(pictures[row])
        picture = tiles.as_rgb(ResizeRule().apply(pixels, (*masks[0].shape, pixels.shape[2])))
        shown = [_url(picture, "jpeg", _COMPARED), *(_url(colours[x] / 255) for x in masks)]
        cards.append((files[row] if len(files) else f"picture {row}", caption, shown))
    legend = {name: to_hex(colours[place] / 255) for place, name in comparison.legend.items()}
    return comparison._asdict() | {"cards": cards, "legend": legend}


def _drawing(figure: Figure) -> str:
    return _data_url("svg+xml", figure.encoded("svg"))


def thumbnail(rgb: Array) -> str:
    """Small pictures keep every pixel. Photos are shrunk and compressed, to keep the page small."""
    return _url(rgb, "png" if max(rgb.shape) <= 64 else "jpeg")


def _url(rgb: Array, file_format: str = "png", side: int = _THUMBNAIL) -> str:
    image = Image.fromarray(np.rint(rgb * 255).astype(np.uint8))
    if file_format == "jpeg":
        image.thumbnail((side, side))
    buffer = io.BytesIO()
    image.save(buffer, file_format)
    return _data_url(file_format, buffer.getvalue())


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
