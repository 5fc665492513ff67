"""A task's part of the report, as plain data. The report knows how to draw each kind."""

from __future__ import annotations

from collections.abc import Sequence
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


class Confusion(NamedTuple):
    """Counts, with a row for each true class and a column for each predicted one."""

    names: Sequence[object]
    counts: Array


class Ratings(NamedTuple):
    """A row for each class: its name, some scores, and its number of samples."""

    title: str
    text: str
    headings: Sequence[str]
    rows: Sequence[tuple[object, Sequence[Score], int]]


class Answer(NamedTuple):
    """What one of a model's outputs says about a sample. It gets a heat map."""

    role: str
    label: object
    probability: float
    output: int


class Gallery(NamedTuple):
    title: str
    text: str
    examples: Sequence[tuple[int, Sequence[Answer]]]
    """Row numbers of samples, each with the answers to show."""


Exhibit: TypeAlias = Chart | Confusion | Ratings | Gallery
