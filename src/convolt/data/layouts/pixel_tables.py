"""A table with a label and all the pixels of one picture in each row."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from operator import itemgetter
from statistics import median_high

import numpy as np

from convolt.data.layouts.arrays import Numbers, square_shape
from convolt.data.layouts.sheets import Row, Sheet, Unlabelled, as_label
from convolt.graph import Array

_BLOCK_CELLS = 2**18
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_POINTED = re.compile(r"\d*\.\d*")
_THOUSANDS = re.compile(r"[1-9]\d?\.\d{3}")


def holds_pixels(sheet: Sheet) -> bool:
    """Whether it has a row that is mostly numbers."""
    row = max(sheet.sample[:20], key=lambda row: len(_numeric(row)))
    return len(_numeric(row)) >= max(4, len(row.filled) / 2)


def read_pixels(sheet: Sheet) -> Numbers:
    filled = [len(row.filled) for row in sheet.sample]
    width = median_high(filled)
    first, *rest = (row for row, own in zip(sheet.sample, filled, strict=True) if 2 * own > width)
    headed = _is_header(first)
    label, pixels = _named_columns(sheet, first) if headed else _bare_columns(sheet, [first, *rest])
    if not square_shape(len(pixels)):
        raise ValueError(f"{sheet.path} has {len(pixels)} pixels in a row, which make no square")
    table = _Table(sheet, first, headed, label, pixels)
    for dtype in ("int16", "float32"):
        # Where it should refuse a fraction as an integer, NumPy before 2.3 only warns.
        with suppress(ValueError, Warning), warnings.catch_warnings(action="error"):
            return table.read_at_once(dtype)
    return table.read_by_cells()


@dataclass(frozen=True)
class _Table:
    """A sheet in which the first row, the label's column and the pixels' columns are found."""

    sheet: Sheet
    first: Row
    headed: bool
    """Whether the first row is a header."""
    label: int
    pixels: list[int]

    @property
    def width(self) -> int:
        return self.first.filled[-1] + 1

    def read_at_once(self, dtype: str) -> Numbers:
        """Several times as fast as `read_by_cells`, to which it leaves all that is in doubt."""
        separator = self.sheet.separator
        places: dict[str, int] = {}  # The label's cell is read as its text's place in here.
        others = set(range(self.width)) - set(self.pixels)
        converters: dict[int | str, Callable[[str], int]] = dict.fromkeys(others, lambda _: 0)
        converters[self.label] = lambda text: places.setdefault(text, len(places))
        with self.sheet.open() as file:
            lines = (line.rstrip(separator + " \r\n") + "\n" for line in file)
            body = islice(lines, self.first.line - 1, None)
            header = next(body) if self.headed else None
            cells = np.loadtxt(
                (line for line in body if line != header),
                dtype,
                comments=None,
                delimiter=separator,
                converters=converters,
                quotechar='"',
                ndmin=2,
            )
        labels = [as_label(text.strip()) for text in places]
        if cells.shape[1] != self.width or not all(labels) or '"' in "".join(labels):
            raise ValueError("a row is too long, or a label is missing or oddly quoted")
        values = cells.take(self.pixels, axis=1)
        proven = dtype != "float32" or ((values > 0) & (values < 1)).any()
        if not proven and (values != np.rint(values)).any():
            raise ValueError("with no value like 0.5, the points may separate thousands")
        rows = cells[:, self.label].astype(int)
        return Numbers(str(self.sheet.path), values, _as_numbers(labels)[rows])

    def read_by_cells(self) -> Numbers:
        """Takes decimal commas and ragged rows too, and names the line of any fault."""
        sheet, first, width = self.sheet, self.first, self.width
        rows = (row for row in sheet.rows() if row.line >= first.line)
        rows = (row for row in rows if not self.headed or row.cells != first.cells)
        labels: list[str] = []
        parts = []
        while block := list(islice(rows, 1 + _BLOCK_CELLS // len(self.pixels))):
            parts.append(_values(sheet, block, self.pixels))
            for row in block:
                if not (label := row.label(self.label)):
                    raise sheet.error(row.line, "the label is missing")
                if any(map(str.strip, row.cells[width:])):
                    raise sheet.error(row.line, "the row has more values than the first one")
                labels.append(label)
        if not parts:
            raise ValueError(f"{sheet.path} has a header and no pictures")
        return Numbers(str(sheet.path), np.concatenate(parts), _as_numbers(labels))


def _numeric(row: Row) -> list[int]:
    return [column for column in row.filled if _NUMBER.fullmatch(row.cell(column))]


def _is_header(row: Row) -> bool:
    """Its cells are words, or count the columns."""
    counts = [row.cell(column) for column in _numeric(row)]
    if 2 * len(counts) < len(row.filled):
        return True
    return all(a.isdecimal() and b == str(int(a) + 1) for a, b in pairwise(counts))


def _named_columns(sheet: Sheet, header: Row) -> tuple[int, list[int]]:
    """Pixels' headings are numbered, like "pixel7" or "3x5"."""
    kinds = {column: re.sub(r"\d+", "#", header.cell(column)) for column in header.filled}
    repeats = Counter(kinds.values())
    pixels = [column for column, kind in kinds.items() if "#" in kind and repeats[kind] > 1]
    if len({kinds[column] for column in pixels}) == 1:  # Columns may have been rearranged.
        pixels.sort(key=lambda column: list(map(int, re.findall(r"\d+", header.cell(column)))))
    if others := sorted(kinds.keys() - set(pixels)):
        return sheet.label_column(header, others), pixels
    return _bare_columns(sheet, [row for row in sheet.sample if row.line > header.line], pixels)


def _bare_columns(
    sheet: Sheet, rows: list[Row], columns: list[int] | None = None
) -> tuple[int, list[int]]:
    """The label is first, unless only the last column looks like labels."""
    columns = columns or rows[0].filled
    if square_shape(len(columns)):
        raise Unlabelled(f"{sheet.path} has pixels and no column of labels")

    def likeness(column: int) -> int:
        counts = Counter(row.cell(column) for row in rows)
        if not all(map(_NUMBER.fullmatch, counts)):
            return 2
        # A corner pixel is nearly always the same, or nearly always different.
        return max(counts.values(), default=0) < 0.9 * len(rows) and len(counts) <= len(rows) / 3

    if likeness(columns[-1]) > likeness(columns[0]):
        return columns[-1], columns[:-1]
    return columns[0], columns[1:]


def _values(sheet: Sheet, rows: list[Row], columns: list[int]) -> Array:
    pick = itemgetter(*columns)
    try:
        lines = ["\t".join(pick(row.cells)).replace(",", ".") for row in rows]
        values = np.loadtxt(lines, np.float32, comments=None, delimiter="\t", ndmin=2)
    except (IndexError, ValueError) as error:
        for row in rows:
            if bad := sorted(set(columns) - set(_numeric(row))):
                found = repr(row.cell(bad[0])) if row.cell(bad[0]) else "nothing"
                problem = f"column {bad[0] + 1} must hold a pixel's value, and holds {found}"
                raise sheet.error(row.line, problem) from None
        raise sheet.error(rows[0].line, f"from here on, {error}") from None
    with np.errstate(invalid="ignore"):
        small = values.astype(np.int16)
    if (small == values).all():
        return small
    pointed = _POINTED.findall("\t".join(lines))
    if pointed and all(map(_THOUSANDS.fullmatch, pointed)):
        line = next(row.line for row, text in zip(rows, lines, strict=True) if "." in text)
        problem = f"values like {pointed[0]} could be thousands or fractions: use plain numbers"
        raise sheet.error(line, problem)
    return values


def _as_numbers(labels: list[str]) -> Array:
    """Labels that are all numbers become numbers, as in the binary formats."""
    if all(map(_NUMBER.fullmatch, set(labels))):
        return np.array([float(label.replace(",", ".")) for label in labels])
    return np.array(labels)
