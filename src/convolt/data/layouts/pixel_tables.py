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
from pathlib import Path
from statistics import median_high

import numpy as np

from convolt.data.files import is_picture
from convolt.data.layouts.arrays import Numbers, from_numbers, square_shape
from convolt.data.layouts.columns import Roles, Unlabelled
from convolt.data.layouts.names import part_named
from convolt.data.layouts.sheets import Row, Sheet, TextSheet
from convolt.data.manifest import WHOLE, Manifest, ReadOptions
from convolt.findings import Finding, ignored, some
from convolt.graph import Array
from convolt.tasks.labels import of_cell

PIXEL_TABLE = "a table"

_BLOCK_CELLS = 2**18
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_POINTED = re.compile(r"\d*\.\d*")
_THOUSANDS = re.compile(r"[1-9]\d?\.\d{3}")


def holds_pixels(sheet: Sheet) -> bool:
    """Whether it has a row that is mostly numbers, under no headings or under numbered ones."""
    rows = sheet.sample[:20]
    row = max(rows, key=lambda row: len(_numeric(row)))
    if len(_numeric(row)) < max(4, len(row.filled) / 2):
        return False
    if any(is_picture(cell.strip()) for own in rows for cell in own.cells):
        return False
    first = next(own for own in rows if 2 * len(own.filled) > len(row.filled))
    return 2 * sum(bool(re.search(r"\d", cell)) for cell in first.cells) >= len(first.filled)


def read_pixel_tables(location: Path, sheets: list[Sheet], options: ReadOptions) -> Manifest:
    """One table, or a table for each part."""
    named = {part_named(sheet.title or sheet.path.name): sheet for sheet in sheets}
    if len(named) < len(sheets):
        raise ValueError(f"{location} holds several tables ({some(sheets)}): give the path of one")
    if len(sheets) == 1:
        named = {WHOLE: sheets[0]}
    unnamed = [str(named.pop(""))] if "" in named else []
    parts, findings = {}, ignored("Tables that are named for no part", unnamed)
    for part, sheet in named.items():
        try:
            parts[part] = _read_pixels(sheet, options)
        except Unlabelled as error:
            if part == "train" or len(named) == 1:
                raise
            findings.append(Finding("ignored", f"{error}, and is left out"))
    if not parts:
        raise ValueError(f"no table in {location} has a column of labels")
    manifest = from_numbers(str(location), parts, options, source=PIXEL_TABLE)
    manifest.findings.extend(findings)
    return manifest


def _read_pixels(sheet: Sheet, options: ReadOptions) -> Numbers:
    filled = [len(row.filled) for row in sheet.sample]
    width = median_high(filled)
    first, *rest = (row for row, own in zip(sheet.sample, filled, strict=True) if 2 * own > width)
    headed = _is_header(first)
    if headed:
        label, pixels = _named_columns(sheet, first, rest, options)
    else:
        label, pixels = _bare_columns(sheet, [first, *rest], first.filled, options)
    if not square_shape(len(pixels)):
        raise ValueError(f"{sheet} has {len(pixels)} pixels in a row, which make no square")
    table = _Table(sheet, first, headed, label, pixels)
    for dtype in ("int16", "float32") if isinstance(sheet, TextSheet) else ():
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
        assert isinstance(self.sheet, TextSheet)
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
        labels = [of_cell(text) for text in places]
        if cells.shape[1] != self.width or not all(labels) or '"' in "".join(labels):
            raise ValueError("a row is too long, or a label is missing or oddly quoted")
        values = cells.take(self.pixels, axis=1)
        proven = dtype != "float32" or ((values > 0) & (values < 1)).any()
        if not proven and (values != np.rint(values)).any():
            raise ValueError("with no value like 0.5, the points may separate thousands")
        rows = cells[:, self.label].astype(int)
        return Numbers(str(self.sheet), values, _as_numbers(labels)[rows])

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
            raise ValueError(f"{sheet} has a header and no pictures")
        return Numbers(str(sheet), np.concatenate(parts), _as_numbers(labels))


def _numeric(row: Row) -> list[int]:
    return [column for column in row.filled if _NUMBER.fullmatch(row.cell(column))]


def _is_header(row: Row) -> bool:
    """Its cells are words, or count the columns."""
    counts = [row.cell(column) for column in _numeric(row)]
    if 2 * len(counts) < len(row.filled):
        return True
    return all(a.isdecimal() and b == str(int(a) + 1) for a, b in pairwise(counts))


def _named_columns(
    sheet: Sheet, header: Row, rows: list[Row], options: ReadOptions
) -> tuple[int, list[int]]:
    """Pixels' headings are numbered, like "pixel7" or "3x5"."""
    kinds = {column: re.sub(r"\d+", "#", header.cell(column)) for column in header.filled}
    repeats = Counter(kinds.values())
    pixels = [column for column, kind in kinds.items() if "#" in kind and repeats[kind] > 1]
    if len({kinds[column] for column in pixels}) == 1:  # Columns may have been rearranged.
        pixels.sort(key=lambda column: list(map(int, re.findall(r"\d+", header.cell(column)))))
    if not (others := {header.cell(column): column for column in kinds.keys() - set(pixels)}):
        return _bare_columns(sheet, rows, pixels, options)
    cells = {heading: [row.label(column) for row in rows] for heading, column in others.items()}
    numbers = {str(column + 1): heading for heading, column in others.items()}
    roles = Roles(str(sheet), cells, numbers, options)
    found = (not options.label and roles.headed(list(cells))) or roles.targets()
    if len(found) > 1:
        raise ValueError(f"{sheet} has targets in {some(found)}: choose one with --label")
    return others[found[0]], pixels


def _bare_columns(
    sheet: Sheet, rows: list[Row], columns: list[int], options: ReadOptions
) -> tuple[int, list[int]]:
    """The label is first, unless only the last column looks like labels."""
    if square_shape(len(columns)):
        raise Unlabelled(f"{sheet} has pixels and no column of labels")

    if options.label:
        numbers = {str(column + 1): column for column in columns}
        if (label := numbers.get(str(options.label))) is None:
            raise ValueError(f"--label must be the number of a column of {sheet}")
        return label, [column for column in columns if column != label]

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
