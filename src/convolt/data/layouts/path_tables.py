"""A table with the path of a picture and its label in each row, and perhaps its part."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from convolt.data.files import is_picture, listing
from convolt.data.layouts.sheets import Row, Sheet, Unlabelled, named_columns
from convolt.data.source import WHOLE, Listing, Source, part_named
from convolt.findings import Finding, some

_PATH_WORDS = ("path", "filepath", "file", "filename", "image", "img", "picture", "photo", "id")
_PART_WORDS = ("split", "part", "set", "subset", "partition", "usage")
_LEFT_OFF_SUFFIXES = ("", ".jpg", ".jpeg", ".png", ".tif", ".tiff", ".JPG")
_TRIED_ROWS = 20


def names_files(sheet: Sheet) -> bool:
    return any(is_picture(cell.strip()) for row in sheet.sample[:20] for cell in row.cells)


def read_paths(sheet: Sheet) -> Source:
    header, path, first_line = _path_column(sheet)
    rows = [row for row in sheet.rows() if row.line >= first_line]
    rows = [row for row in rows if not header or row.cells != header.cells]
    if not rows:
        raise ValueError(f"{sheet.path} has a header and no pictures")
    others = sorted({column for row in rows for column in row.filled} - {path})
    for row in rows:
        if header and row.filled[-1] >= len(header.cells):
            problem = "there are more cells than headings: put text with a separator in quotes"
            raise sheet.error(row.line, problem)
    part = _part_column(header, rows, others)
    label = sheet.label_column(header, [column for column in others if column != part])
    complete: list[Row] = []
    gaps: list[Row] = []
    for row in rows:
        (complete if row.cell(path) and row.label(label) else gaps).append(row)
    if not complete:
        raise Unlabelled(f"no picture in {sheet.path} has a label")
    names = [row.cell(path).replace("\\", "/") for row in complete]
    base, suffix = _locate(sheet.path, names)
    grouped = defaultdict(list)
    for row, name in zip(complete, names, strict=True):
        belongs = WHOLE if part is None else part_named(row.cell(part))
        if not belongs:
            problem = f"the part must be train, validation or test, not {row.cell(part or 0)!r}"
            raise sheet.error(row.line, problem)
        grouped[belongs].append((str(base / (name + suffix)), row.label(label)))
    parts = {
        name: Listing([file for file, _ in pairs], np.array([y for _, y in pairs]), str(sheet.path))
        for name, pairs in grouped.items()
    }
    source = Source(str(sheet.path), parts)
    if gaps:
        lines = [f"{sheet.path}, line {row.line}: {row.cell(row.filled[0])}" for row in gaps]
        source.findings.append(Finding("ignored", "Rows without a path or label, left out", lines))
    return source


def _path_column(sheet: Sheet) -> tuple[Row | None, int, int]:
    """The header if there is one, the column of paths, and the line where the data begins."""
    rows = sheet.sample
    counts = Counter(
        column for row in rows for column in row.filled if is_picture(row.cell(column))
    )
    if counts:
        column = counts.most_common(1)[0][0]
        first = next(row for row in rows if is_picture(row.cell(column)))
        above = [row for row in rows if row.line < first.line and len(row.filled) > 1]
        headers = [row for row in above if named_columns(row, [column], _PATH_WORDS)] or above
        if not headers:
            return None, column, first.line
        named = named_columns(headers[-1], list(counts), _PATH_WORDS)
        return headers[-1], (named or [column])[0], headers[-1].line + 1
    for row in rows:  # Competitions list names without their suffix.
        if named := named_columns(row, row.filled, _PATH_WORDS):
            return row, named[0], row.line + 1
    raise ValueError(
        f"{sheet.path} has neither a column of pictures' paths nor a picture's pixels in each row"
    )


def _part_column(header: Row | None, rows: list[Row], columns: list[int]) -> int | None:
    """The column headed like "split" that names any part, or else one that names only parts."""

    def parts(column: int) -> list[str | None]:
        return list(map(part_named, {row.cell(column) for row in rows} - {""}))

    headed = named_columns(header, columns, _PART_WORDS) if header else []
    found = [column for column in headed if any(parts(column))]
    if len(columns) > 1:  # A lone column holds the labels, even if they are "train" and "test".
        found += [column for column in columns if all(parts(column))]
    return found[0] if found else None


def _locate(table: Path, names: list[str]) -> tuple[Path, str]:
    """The folder that the table's paths start from, and the suffix that they leave off."""
    tried = names[:: max(1, len(names) // _TRIED_ROWS)]
    suffixes = ("",) if any(map(is_picture, tried)) else _LEFT_OFF_SUFFIXES
    below = list(map(Path, listing(table.parent)[0]))
    alike = [folder for folder in below if part_named(folder.name) == part_named(table.name)]
    for folders in ([table.parent], alike, below, [table.parent / ".."], [Path()]):
        found = {
            folder: suffix
            for folder in folders
            for suffix in suffixes
            if any((folder / (name + suffix)).is_file() for name in tried)
        }
        if len(found) > 1:
            raise ValueError(
                f"the paths in {table} could start from any of {some(list(found))}: "
                "write them from the table's own folder"
            )
        if found:
            return found.popitem()
    raise FileNotFoundError(
        f"found none of the pictures that {table} lists ({some(tried)}): "
        "their paths must be absolute, or start from the table's folder"
    )
