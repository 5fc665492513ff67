"""Tables as people save them: CSV with any usual separator, lists, workbooks and JSON."""

from __future__ import annotations

import csv
import json
import re
import warnings
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple, TextIO

from convolt.data.files import is_picture
from convolt.data.layouts.zips import checked_size
from convolt.tasks import labels

_TEXT, _BOOKS, _RECORDS = (".csv", ".tsv", ".txt", ".lst"), (".xlsx", ".xlsm"), (".json", ".jsonl")
_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 200
_KEPT_FROM_RUNNING = re.compile(r"'(?=\s*[-=+@])")


class NoPictures(ValueError):
    """A table has no column that names pictures."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    def label(self, column: int) -> str:
        return labels.of_cell(unquoted(self.cell(column)))

    @property
    def filled(self) -> list[int]:
        """The columns that are not empty."""
        return [column for column, cell in enumerate(self.cells) if cell.strip()]


def unquoted(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from taking it for a formula."""
    return cell[1:] if cell[:1] == "'" and _KEPT_FROM_RUNNING.match(cell) else cell


@dataclass(frozen=True)
class Sheet(ABC):
    path: Path
    title: str = ""
    """Its name in a workbook of several."""

    def __str__(self) -> str:
        return f"{self.path}, sheet {self.title}" if self.title else str(self.path)

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """The rows that are not empty."""

    @cached_property
    def sample(self) -> list[Row]:
        if rows := list(islice(self.rows(), _SAMPLE_ROWS)):
            return rows
        raise NoPictures(f"{self} is empty")

    @cached_property
    def table(self) -> tuple[list[int], list[tuple[str, ...]]]:
        """The line and the cells of every row. Unlike lists, tuples cost the collector nothing."""
        lines, cells = [], []
        for row in self.rows():
            lines.append(row.line)
            cells.append(tuple(row.cells))
        return lines, cells

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self}, line {line}: {problem}")


@dataclass(frozen=True)
class HeldSheet(Sheet):
    """Rows in memory."""

    held: list[Row] = field(default_factory=list, repr=False)

    def rows(self) -> Iterator[Row]:
        return (row for row in self.held if any(map(str.strip, row.cells)))


class TextSheet(Sheet):
    @cached_property
    def separator(self) -> str:
        """The one that splits the usual row into most cells. Decimal commas lose a tie."""

        def cells(separator: str) -> tuple[bool, bool, int]:
            rows = [row.cells for row in islice(self._rows(separator), 20)]
            counts = list(map(len, rows)) or [0]
            usual = median_high(counts)
            regular = usual > 1 and 2 * counts.count(usual) >= len(counts)
            # Lists of labels have separators too, but those do not set the file's name apart.
            return regular, any(is_picture(cell.strip()) for row in rows for cell in row), usual

        found = {separator: cells(separator) for separator in _SEPARATORS}
        wide = [mark for mark in "\t;" if found[mark][0] and found[mark][2] > 4]
        best = max(found, key=found.__getitem__)
        return wide[0] if wide and found[wide[0]][1] == found[best][1] else best

    def rows(self) -> Iterator[Row]:
        return self._rows(self.separator)

    def open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", newline="")

    def spaced(self) -> HeldSheet:
        """The lines split at spaces, but for those in a picture's path that begins the line."""
        rows = []
        with self.open() as file:
            for line, text in enumerate(file, 1):
                cells = [cell.strip('"') for cell in re.findall(r'"[^"]*"|\S+', text)]
                end = next((n for n, cell in enumerate(cells[:-1], 1) if is_picture(cell)), 1)
                path = text.strip()[: text.strip().find(cells[end - 1])] if end > 1 else ""
                joined = [path + cells[end - 1], *cells[end:]] if path else cells
                rows.append(Row(line, cells if cells[:1] and cells[0].isdecimal() else joined))
        widths = {len(row.cells) for row in rows if row.cells and is_picture(row.cells[0])}
        if len(widths) > 1:  # A label of several words, or several labels.
            rows = [Row(line, [*cells[:1], " ".join(cells[1:])]) for line, cells in rows]
        return HeldSheet(self.path, held=rows)

    def _rows(self, separator: str) -> Iterator[Row]:
        with self.open() as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            try:
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield Row(reader.line_num, cells)
            except UnicodeDecodeError:
                raise ValueError(f'{self} is not UTF-8: save it as "CSV UTF-8"') from None
            except csv.Error as error:
                raise self.error(reader.line_num, str(error)) from None


def is_table(name: str) -> bool:
    return name.lower().endswith(_TEXT + _BOOKS + _RECORDS) and "~$" not in name


def open_sheets(path: Path) -> list[Sheet]:
    if path.suffix.lower() in _BOOKS:
        return _workbook(path)
    return [_records(path) if path.suffix.lower() in _RECORDS else TextSheet(path)]


def _workbook(path: Path) -> list[Sheet]:
    import openpyxl

    def text(value: object) -> str:
        return "" if value is None else str(value)

    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            checked_size(path, zipfile.ZipFile(file))
            found = {}
            for page in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                page.reset_dimensions()  # Writers misstate them.
                rows = enumerate(page.iter_rows(values_only=True), 1)
                found[page.title] = [Row(n, list(map(text, row))) for n, row in rows if row]
    except Exception as error:  # The zip, XML and workbook readers each have errors of their own.
        raise ValueError(f"cannot read {path} as a workbook: {error}") from error
    filled = {title: rows for title, rows in found.items() if any(row.filled for row in rows)}
    sheets = [HeldSheet(path, title * (len(filled) > 1), rows) for title, rows in filled.items()]
    return [*sheets] or [HeldSheet(path)]


def _records(path: Path) -> Sheet:
    """JSON with an object for each picture, or with each picture's label under its name."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".jsonl":
            content = {n: json.loads(s) for n, s in enumerate(text.split("\n"), 1) if s.strip()}
        else:
            content = dict(enumerate(_listed(json.loads(text)), 1))
        records = {line: dict(_flat(record)) for line, record in content.items()}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path} as JSON in UTF-8: {error}") from None
    headings = list({key: None for record in records.values() for key in record})
    if len(headings) > _SAMPLE_ROWS * 10:
        raise ValueError(f"{path} has {len(headings):,} different keys, and so is no table")
    rows = [Row(line, [own.get(key, "") for key in headings]) for line, own in records.items()]
    return HeldSheet(path, held=[Row(0, headings), *rows])


def _listed(content: Any) -> list[Any]:
    if not isinstance(content, dict):
        return content if isinstance(content, list) else []
    if any(map(is_picture, content)):
        return [
            {"path": name, **(value if isinstance(value, dict) else {"label": value})}
            for name, value in content.items()
        ]
    lists = [value for value in content.values() if isinstance(value, list)]
    return lists[0] if len(lists) == 1 else []


def _flat(record: Any) -> Iterator[tuple[str, str]]:
    """An object's values by their innermost key. Of Label Studio's, the data and the answers."""
    if isinstance(record, list):
        record = {str(number): value for number, value in enumerate(record, 1)}
    if not isinstance(record, dict):
        return
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        done = [own for own in record["annotations"] if isinstance(own, dict)]
        results = [result for own in done[-1:] for result in own.get("result", ())]
        answers = {own.get("from_name"): own.get("value") for own in results if own.get("value")}
        yield from _flat(record["data"])
        yield from (
            (str(name), json.dumps(own, ensure_ascii=False)) for name, own in answers.items()
        )
        return
    for key, value in record.items():
        if isinstance(value, dict) and "choices" not in value:
            yield from _flat(value)
        elif value is not None:
            yield key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
