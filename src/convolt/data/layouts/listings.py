"""A table that names pictures: its header, its files, and its other columns."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, cycle
from pathlib import Path
from typing import NamedTuple

from convolt.data.files import is_picture
from convolt.data.layouts.finder import Finder, Search
from convolt.data.layouts.names import MASK_WORDS, folder_of, part_named, says, words
from convolt.data.layouts.sheets import NoPictures, Row, Sheet, TextSheet, unquoted
from convolt.data.layouts.tree import NEARLY_ALL
from convolt.findings import Finding, ignored, some
from convolt.tasks import labels
from convolt.tasks.targets import Masks

ROW = "row"
"""The column of line numbers, where a row names several pictures."""

_PATH_WORDS = ("path", "filepath", "file", "filename", "image", "img", "picture", "photo", "id")
_TRIED_CELLS = 100


@dataclass(frozen=True)
class Listing:
    sheet: Sheet
    pictures: list[str]
    lines: list[int]
    columns: dict[str, list[str]]
    """The other cells, by their heading or else by their column's number."""
    numbers: dict[str, str]
    """The key in `columns` of each column's number."""
    headed: bool
    findings: list[Finding] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.sheet.title or self.sheet.path.stem

    @property
    def part(self) -> str:
        return part_named(self.sheet.title) or part_named(self.sheet.path.stem)


class _Paths(NamedTuple):
    column: int
    search: Search


def read_listing(sheet: Sheet, finder: Finder) -> Listing:
    """Spaces separate the cells if they follow a picture's name, or if nothing else does."""
    if isinstance(sheet, TextSheet):
        rows = [row for row in sheet.sample[:20] if len(row.cell(0).split()) > 1]
        after = any(is_picture(word) for row in rows for word in row.cell(0).split()[:-1])
        if after or 2 * sum(len(row.filled) == 1 for row in rows) > len(sheet.sample[:20]):
            # A plain list of names may have spaces in them.
            with suppress(*() if after else (NoPictures, FileNotFoundError)):
                return _read(sheet.spaced(), finder)
    return _read(sheet, finder)


@dataclass(frozen=True)
class _Body:
    """The rows below the header, which are read a column at a time."""

    lines: list[int]
    rows: list[tuple[str, ...]]

    @classmethod
    def of(cls, sheet: Sheet, start: int = 0, header: Row | None = None) -> _Body:
        """From the line `start` on, and without any repeats of the header."""
        whole, repeat = cls(*sheet.table), header and tuple(header.cells)
        first = bisect_left(whole.lines, start)
        return whole.select([n for n in range(first, len(whole.rows)) if whole.rows[n] != repeat])

    def select(self, numbers: list[int]) -> _Body:
        return _Body([self.lines[n] for n in numbers], [self.rows[n] for n in numbers])

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows]

    def paths(self, column: int) -> list[str]:
        return list(map(_as_path, self.cells(column)))

    def labels(self, column: int) -> list[str]:
        cells = self.cells(column)
        cleaned = {cell: labels.of_cell(unquoted(cell.strip())) for cell in set(cells)}
        return [cleaned[cell] for cell in cells]


def _read(sheet: Sheet, finder: Finder) -> Listing:
    found = _path_columns(sheet, finder)
    header = _header(sheet.sample, found[0])
    firsts = (row.line for row in sheet.sample if _names_picture(row, found[0]))
    body = _Body.of(sheet, header.line + 1 if header else next(firsts, 0), header)
    headings = _headings(sheet, header, body, found[0].column)
    searches = dict(found)
    mask = _mask_column(headings, Row(0, list(body.rows[0])), list(searches))
    photos = [own for own in found if own.column != mask]
    photos = [own for own in photos if _is_plain(headings[own.column])][:1] or photos
    kept, pictures, findings = _located(sheet, body, photos)
    body = body.select(kept)
    columns = {
        heading: body.labels(column)
        for column, heading in enumerate(headings)
        if column != mask and column not in searches
    }
    columns = {heading: cells for heading, cells in columns.items() if any(cells) or header}
    if mask is not None:
        files = columns[Masks.heading] = []
        for cell, picture in zip(body.paths(mask), pictures, strict=True):
            # A bare name finds the photo itself, or nothing: masks are not searched by name.
            named = [file for file in searches.get(mask, lambda _: ())(cell) if file != picture]
            paired = not named and cell and finder.masks(sheet).get(picture)
            files.append(named[0] if named else paired or "")
    if len(photos) > 1:
        columns[ROW] = [f"{sheet.path.stem} {line}" for line in body.lines]
    numbers = {str(number): heading for number, heading in enumerate(headings, 1)}
    return Listing(sheet, pictures, body.lines, columns, numbers, header is not None, findings)


def _mask_column(headings: list[str], row: Row, paths: list[int]) -> int | None:
    """A further column of files, whose heading or folder speaks of masks."""
    for column, heading in enumerate(headings):
        cell = _path(row, column)
        name = heading if words(heading) else "/".join(cell.split("/")[-2:])
        files = is_picture(cell) or column in paths
        if files and says(name, MASK_WORDS) and set(paths) - {column}:
            return column
    return None


def _path(row: Row, column: int) -> str:
    return _as_path(row.cell(column))


def _as_path(cell: str) -> str:
    return unquoted(cell.strip()).replace("\\", "/")


def _names_picture(row: Row, paths: _Paths) -> bool:
    cell = _path(row, paths.column)
    return is_picture(cell) or bool(cell and paths.search(cell))


def _is_plain(heading: str) -> bool:
    return says(heading, _PATH_WORDS) and set(words(heading)) <= {*_PATH_WORDS, "name"}


def _path_columns(sheet: Sheet, finder: Finder) -> list[_Paths]:
    """The columns whose values name files. Whole names outrank bare ones, which any number is."""
    sample = sheet.sample
    columns = sorted({column for row in sample for column in row.filled})
    suffixed = [c for c in columns if any(is_picture(_path(row, c)) for row in sample)]
    if not suffixed and len(columns) > _TRIED_CELLS:
        columns = columns[:2] + columns[-2:]
    rows = sample
    if suffixed:  # A table's first pictures may all be missing.
        every = sheet.table[1]
        rows = [Row(0, list(row)) for row in every[:: len(every) // len(sample)]]
    found, tried = [], []
    for column in suffixed or columns:
        cells = list(filter(None, (_path(row, column) for row in rows)))
        headed = [cell for cell in cells[:10] if _is_plain(cell)]
        if suffixed:
            cells = list(filter(is_picture, cells))
        elif headed:
            cells = cells[cells.index(headed[0]) + 1 :]
        elif len(set(cells)) < NEARLY_ALL * len(cells):
            continue
        if not (cells := cells[:: len(cells) // _TRIED_CELLS + 1]):
            continue
        tried += cells if suffixed or headed else []
        search = finder.search(sheet, cells)
        share = sum(bool(search(cell)) for cell in cells) / len(cells) if search else 0
        # A table's own row numbers may name files by chance.
        worded = not cells[-1].isdecimal()
        if search and (suffixed or headed or (share > 0.5 and (worded or len(cells) > 2))):
            found.append(((share >= 0.5, worded, bool(headed), share), _Paths(column, search)))
    if found:
        usual = [paths for rank, paths in found if suffixed and rank[0]]
        return usual or [max(found, key=lambda pair: pair[0])[1]]
    if tried:
        raise FileNotFoundError(
            f"found none of the pictures that {sheet} lists ({some(tried)}) near it: "
            "give their folder with --pictures"
        )
    raise NoPictures(f"{sheet} has neither names of pictures nor a picture's pixels in each row")


def _header(sample: list[Row], paths: _Paths) -> Row | None:
    """It stands above the first picture, and below any title."""
    first = next((n for n, row in enumerate(sample) if _names_picture(row, paths)), len(sample))
    width = Counter(len(row.filled) for row in sample[first:]).most_common(1)
    least = min(2, width[0][0]) if width else 2
    above = [row for row in sample[:first] if len(row.filled) >= least]
    plain = [row for row in above if _is_plain(row.cell(paths.column))]
    # Rows whose pictures are missing may stand between, and those have numbers in their names.
    worded = [row for row in above if not any(map(str.isdecimal, row.cell(paths.column)))]
    wide = [row for row in above if len(row.filled) > 4]
    return next(reversed(plain or worded or wide), None)


def _headings(sheet: Sheet, header: Row | None, body: _Body, paths: int) -> list[str]:
    """A different name for each column."""
    if not header:
        return [str(number + 1) for number in range(max(map(len, body.rows)))]

    def longer(width: int) -> list[int]:
        rows = zip(body.lines, body.rows, strict=True)
        return [line for line, row in rows if len(row) > width and "".join(row[width:]).strip()]

    if (
        len(longer(len(header.cells))) == len(body.rows)
        and not paths
        and not says(header.cell(0), _PATH_WORDS)
    ):
        header = Row(header.line, ["", *header.cells])  # R leaves the rows' names unheaded.
    if lines := longer(len(header.cells)):
        problem = "there are more cells than headings: put text with a separator in quotes"
        raise sheet.error(lines[0], problem)
    names = [labels.plain(unquoted(header.cell(column))) for column in range(len(header.cells))]
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else f"{name or 'unnamed'} {number}"
        for number, name in enumerate(names, 1)
    ]


def _located(
    sheet: Sheet, body: _Body, columns: list[_Paths]
) -> tuple[list[int], list[str], list[Finding]]:
    """The rows whose pictures were found, those pictures, and the rest."""
    kept, pictures, missing, doubts = [], [], [], []
    by_row = zip(*(body.paths(own.column) for own in columns), strict=True)
    cells, searches = list(chain.from_iterable(by_row)), cycle(own.search for own in columns)
    found = [search(cell) for cell, search in zip(cells, searches, strict=False)]
    # Of namesakes, the one is meant that lies with the table's other pictures.
    usual = cache(lambda: {folder_of(files[0]) for files in found if len(files) == 1})
    meant: dict[str, str] = {}
    for number, (cell, files) in enumerate(zip(cells, found, strict=True)):
        row = number // len(columns)
        if len(files) > 1:
            files = [file for file in files if folder_of(file) in usual()] or files
        if len(files) == 1:
            if (other := meant.setdefault(files[0], cell)) != cell and _differ(cell, other):
                raise sheet.error(body.lines[row], f"{cell} and {other} both lead to {files[0]}")
            kept.append(row)
            pictures.append(files[0])
        elif files:
            problem = f"{cell} could be {files[0]} or {files[1]}"
            doubts.append(str(sheet.error(body.lines[row], problem)))
        else:
            missing.append(str(sheet.error(body.lines[row], cell or "no name")))
    if len(doubts) > (1 - NEARLY_ALL) * (len(kept) + len(doubts)):
        raise ValueError(f"{doubts[0]}: give the pictures' folder with --pictures")
    findings = ignored("Rows whose picture is not there, left out", missing)
    return kept, pictures, findings + ignored("Rows that could mean two pictures, left out", doubts)


def _differ(a: str, b: str) -> bool:
    """Whether two paths name different folders, and so are not two spellings of one."""
    return Path(a.lower()).parent.name != Path(b.lower()).parent.name
