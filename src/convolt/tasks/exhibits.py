"""A task's part of the report, as plain data. The report knows how to draw each kind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from convolt.graph import Array
from convolt.tasks.intervals import Score


class Curve(NamedTuple):
    label: str
    x: Array
    y: Array


class Chart(NamedTuple):
    """Curves between shares from 0 to 1."""

    title: str
    text: str
    axes: tuple[str, str]
    curves: Sequence[Curve]
    diagonal: bool = False


class Scatter(NamedTuple):
    """Predicted numbers against true ones, with a band of `margin` along the diagonal."""

    title: str
    text: str
    true: Array
    predicted: Array
    margin: float


class Confusion(NamedTuple):
    """Counts, with a row for each true class and a column for each predicted one."""

    names: Sequence[object]
    counts: Array
    of_pixels: bool = False


class Ratings(NamedTuple):
    """A row for each class: its name, some scores, and its number of samples."""

    title: str
    text: str
    headings: Sequence[str]
    rows: Sequence[tuple[object, Sequence[Score], int]]


class Answer(NamedTuple):
    """A line under a picture. If it tells of one of the model's outputs, it gets a heat map."""

    role: str
    label: object
    detail: object = ""
    output: int | None = None


class Gallery(NamedTuple):
    title: str
    text: str
    examples: Sequence[tuple[int, Sequence[Answer]]]
    """Row numbers of samples, each with the answers to show."""


class Comparison(NamedTuple):
    """Samples beside their true and their predicted masks."""

    title: str
    text: str
    examples: Sequence[tuple[int, str, Array, Array]]
    """Each has its row number, a caption, and two small maps of places in `colours`."""
    colours: Array
    """256 rows of RGB."""
    legend: Mapping[int, object]


Exhibit: TypeAlias = Chart | Scatter | Confusion | Ratings | Gallery | Comparison
