"""Tables as spreadsheets save them: any usual separator, with titles and empty rows."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import NamedTuple, TextIO

from convolt.data.source import words
from convolt.findings import some

_SEPARATORS = "\t;,|"
_SAMPLE_ROWS = 200
# The earlier a word, the surer it is that a column of that name holds the labels.
_LABEL_WORDS = ("label", "labels", "class", "category", "target", "y", "digit", "species")
_NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|#?N/A|n/a|NaN")
_REFORMATTED_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE]\+\d\d)?")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    def label(self, column: int) -> str:
        return as_label(self.cell(column))

    @property
    def filled(self) -> list[int]:
        """The columns that are not empty."""
        return [column for column, cell in enumerate(self.cells) if cell.strip()]


@dataclass(frozen=True)
class Sheet:
    path: Path

    @cached_property
    def separator(self) -> str:
        """The one that splits the usual row into most cells. Decimal commas lose a tie."""

        def cells(separator: str) -> tuple[bool, int]:
            counts = [len(row.cells) for row in islice(self._rows(separator), 20)] or [0]
            usual = median_high(counts)
            return usual > 1 and 2 * counts.count(usual) >= len(counts), usual

        found = {separator: cells(separator) for separator in _SEPARATORS}
        wide = [separator for separator in "\t;" if found[separator] > (True, 4)]
        return wide[0] if wide else max(found, key=found.__getitem__)

    @cached_property
    def sample(self) -> list[Row]:
        if rows := list(islice(self.rows(), _SAMPLE_ROWS)):
            return rows
        raise ValueError(f"{self.path} is empty")

    def rows(self) -> Iterator[Row]:
        """The rows that are not empty."""
        return self._rows(self.separator)

    def open(self) -> TextIO:
        return self.path.open(encoding="utf-8-sig", newline="")

    def _rows(self, separator: str) -> Iterator[Row]:
        with self.open() as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
            try:
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield Row(reader.line_num, cells)
            except UnicodeDecodeError:
                raise ValueError(f'{self.path} is not UTF-8: save it as "CSV UTF-8"') from None
            except csv.Error as error:
                raise self.error(reader.line_num, str(error)) from None

    def error(self, line: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {line}: {problem}")

    def label_column(self, header: Row | None, columns: Sequence[int]) -> int:
        """The one of these columns that holds the labels, by its name or as the only one."""
        if header:
            columns = named_columns(header, columns, _LABEL_WORDS) or [
                column
                for column in columns
                if words(header.cell(column)) not in ([], ["id"], ["index"], ["unnamed"])
            ]
        if not columns:
            raise Unlabelled(f"{self.path} has no column of labels")
        if len(columns) > 1:
            names = [header.cell(column) if header else column + 1 for column in columns]
            raise ValueError(
                f"cannot tell which column of {self.path} holds the labels ({some(names)}): "
                'head it "label"'
            )
        return columns[0]


class Unlabelled(ValueError):
    """A table has pictures and no labels, as a competition's test table does."""


def as_label(text: str) -> str:
    """A cell's text as a class: "7.0" is "7", and a spreadsheet's "#N/A" is no class."""
    if _REFORMATTED_NUMBER.fullmatch(text) and not (text.isascii() and text.isdecimal()):
        number = float(text.replace(",", "."))
        return f"{number:.0f}" if number.is_integer() else text
    return "" if _NO_VALUE.fullmatch(text) else text


def named_columns(header: Row, columns: Sequence[int], wanted: Sequence[str]) -> list[int]:
    """The columns headed by the first of these words that heads any, alone or like "class_id"."""
    for word in wanted:
        for heading in ([word], [word, "name"], [word, "label"], [word, "id"]):
            if found := [column for column in columns if words(header.cell(column)) == heading]:
                return found
    return []
