"""Results that show as a table, in a terminal and in a notebook."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self


class Table(str):
    """A table as text, which a notebook shows as HTML."""

    cells: Sequence[Sequence[str]]
    """The first row holds the headings."""
    caption: str
    text_columns: int
    """The columns after these hold numbers."""

    @classmethod
    def of(cls, cells: Sequence[Sequence[str]], caption: str = "", text_columns: int = 1) -> Self:
        formats = [
            f"{'<' if index < text_columns else '>'}{max(map(len, column))}"
            for index, column in enumerate(zip(*cells, strict=True))
        ]
        lines = ["  ".join(map(format, row, formats)) for row in cells]
        table = cls("\n".join([*lines, caption]).rstrip())
        table.cells, table.caption, table.text_columns = cells, caption, text_columns
        return table

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        def cell(tag: str, column: int, text: str) -> str:
            side = "left" if column < self.text_columns else "right"
            return f'<{tag} style="text-align: {side}">{html.escape(text)}</{tag}>'

        rows = (
            "".join(cell("td" if number else "th", *placed) for placed in enumerate(row))
            for number, row in enumerate(self.cells)
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{body}</table><p>{html.escape(self.caption)}</p>"


class Tabular(ABC):
    """Something that shows as its table."""

    @abstractmethod
    def table(self) -> Table: ...

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()
