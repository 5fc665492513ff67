"""Results that show as a table, in a terminal and in a notebook."""

from __future__ import annotations

import html
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self


class Table(str):
    """A table as text, which a notebook shows as HTML."""

    _markup: str

    @classmethod
    def of(cls, rows: Sequence[Sequence[str]], caption: str = "", text_columns: int = 1) -> Self:
        """The first row holds the headings. After the `text_columns` come numbers."""
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        sides = ["left" if index < text_columns else "right" for index in range(len(widths))]
        lines, markup = [], []
        for number, row in enumerate(rows):
            cells = list(zip(row, widths, sides, strict=True))
            padded = (text.ljust(n) if side == "left" else text.rjust(n) for text, n, side in cells)
            lines.append("  ".join(padded).rstrip())
            tag = "td" if number else "th"
            markup += ["<tr>"]
            markup += [
                f'<{tag} style="text-align: {side}">{html.escape(text)}</{tag}>'
                for text, _, side in cells
            ]
            markup += ["</tr>"]
        table = cls("\n".join([*lines, caption]).rstrip())
        table._markup = f"<table>{''.join(markup)}</table><p>{html.escape(caption)}</p>"
        return table

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._markup


class Tabular(ABC):
    """Something that shows as its table."""

    @abstractmethod
    def table(self) -> Table: ...

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()
