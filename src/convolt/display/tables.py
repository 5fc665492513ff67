"""Results that show as a table, in a terminal and in a notebook."""

from __future__ import annotations

import html
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Self

from convolt.display.text import Lines, lines, printable

_GAP = "  "
_NARROWEST = 8


class Table(Lines):
    """A table as text, which a notebook shows as HTML."""

    cells: Sequence[Sequence[str]]
    """The first row holds the headings."""
    caption: str
    text_columns: int
    """The columns after these hold numbers."""

    @classmethod
    def of(cls, cells: Sequence[Sequence[str]], caption: str = "", text_columns: int = 1) -> Self:
        cells, caption = [[printable(cell) for cell in row] for row in cells], lines(caption)
        table = cls(_render(cells, caption, text_columns))
        table.cells, table.caption, table.text_columns = cells, caption, text_columns
        return table

    def wrapped(self, width: int) -> Lines:
        """The table with its text wrapped to fit a width. Numbers are never broken."""
        return _render(self.cells, self.caption, self.text_columns, width)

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


def _render(
    cells: Sequence[Sequence[str]], caption: str, text_columns: int, width: int | None = None
) -> Lines:
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    while width and sum(widths) + len(_GAP) * (len(widths) - 1) > width:
        widest = max(widths[:text_columns], default=0)
        if widest <= _NARROWEST:
            break
        widths[widths.index(widest)] -= 1

    def padded(column: int, text: str) -> str:
        space = " " * (widths[column] - cell_len(text))
        return text + space if column < text_columns else space + text

    rows = [
        _GAP.join(padded(*placed) for placed in enumerate(line)).rstrip()
        for row in cells
        for line in zip_longest(*map(_wrap, row, widths), fillvalue="")
    ]
    return lines(*rows, caption) if caption else lines(*rows)


def _wrap(text: str, width: int) -> Iterator[str]:
    from rich.cells import cell_len, chop_cells

    if cell_len(text) <= width:
        yield text
    else:  # Chinese characters and emoji are two cells wide, which textwrap does not know.
        for line in textwrap.wrap(text, width):
            yield from chop_cells(line, width)
